import base64
import hashlib
import tempfile
import threading
from unittest import mock

import pytest
import requests
import tiktoken
from tiktoken_ext import openai_public

from trimline.cli.main import main
from trimline.text import tokens, vocabularies


def test_a_download_that_hangs_leaves_a_labelled_estimate(monkeypatch, tmp_path):
    release = threading.Event()
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    monkeypatch.setenv("DATA_GYM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "get", lambda url: release.wait(20) and 1 / 0)
    assert vocabularies.load_tokenizers(vocabularies.available_vocabularies()).for_model("gpt-4o").name == "estimate"
    release.set()


def test_a_named_folder_without_vocabularies_downloads_nothing(monkeypatch, caplog):
    monkeypatch.setattr(requests, "get", get := mock.Mock())
    assert vocabularies.available_vocabularies() == [] and vocabularies.load_tokenizers().default is tokens.ESTIMATE
    assert not get.called and not caplog.text


def test_a_damaged_vocabulary_is_reported_and_kept(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "get", get := mock.Mock())
    file = tmp_path / "fb374d419588a4632f3f557e76b4b70aebbca790"  # as `trimline vocabulary` leaves o200k_base
    file.write_text("cut short")
    assert vocabularies.load_tokenizers().default is tokens.ESTIMATE
    assert file.exists() and not get.called and "o200k_base is not used: the file is damaged" in caplog.text


@pytest.mark.parametrize("name", tokens.ENCODINGS)
def test_address_hash_and_pattern_are_those_of_the_installed_tiktoken(monkeypatch, name):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: (url, expected_hash))
    theirs = openai_public.ENCODING_CONSTRUCTORS[name]()
    url, sha256 = theirs["mergeable_ranks"]
    assert vocabularies.VOCABULARIES[name] == (theirs["name"], url, sha256, theirs["pat_str"])


@pytest.fixture
def published(monkeypatch, tmp_path):
    """A file in place of each vocabulary's address. It has every byte as a token, and "ab"."""
    known = [*(bytes([byte]) for byte in range(256)), b"ab"]
    contents = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(known))
    files = [tmp_path / name for name in tokens.ENCODINGS]
    for file in files:
        file.write_bytes(contents)
        small = vocabularies.VOCABULARIES[file.name]._replace(
            url=str(file), sha256=hashlib.sha256(contents).hexdigest()
        )
        monkeypatch.setitem(vocabularies.VOCABULARIES, file.name, small)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "cache"))
    return files


@pytest.mark.parametrize("variable", ["TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR", None])
def test_what_tiktoken_downloads_is_found_where_it_leaves_it(monkeypatch, tmp_path, published, variable):
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    monkeypatch.delenv("DATA_GYM_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    if variable:
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    for file in published:
        tiktoken.load.read_file_cached(str(file))
        file.unlink()
    assert vocabularies.available_vocabularies() == list(tokens.ENCODINGS)
    assert vocabularies.load_tokenizers().default.count("abc") == 2


def test_the_command_downloads_and_replaces_a_damaged_file(tmp_path, published):
    assert main(["vocabulary", str(tmp_path / "cache")]) == 0
    damaged = next((tmp_path / "cache").iterdir())
    damaged.write_text("cut short")
    assert len(vocabularies.available_vocabularies()) == 1
    assert main(["vocabulary", str(tmp_path / "cache")]) == 0
    assert damaged.read_bytes() == published[0].read_bytes()


def test_a_download_that_cannot_be_saved_still_serves_this_process(monkeypatch, published):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    assert vocabularies.download_vocabularies(wait=20)
    assert vocabularies.load_tokenizers().default.name == "o200k_base"


def test_checking_loads_nothing_and_loading_happens_once(monkeypatch, published):
    monkeypatch.setattr(tiktoken, "Encoding", build := mock.Mock(wraps=tiktoken.Encoding))
    assert vocabularies.download_vocabularies(wait=20) and vocabularies.available_vocabularies()
    assert not build.called
    vocabularies.load_tokenizers()
    vocabularies.load_tokenizers()
    assert build.call_count == len(tokens.ENCODINGS)
