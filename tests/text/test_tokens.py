import threading
from unittest import mock

import pytest
import requests
import tiktoken

from trimline.text import tokens

WORDS = r"""[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"""
BYTES = tiktoken.Encoding(
    "bytes", pat_str=WORDS, mergeable_ranks={bytes([n]): n for n in range(256)}, special_tokens={"<|endoftext|>": 256}
)


@pytest.mark.parametrize(
    "text", ["<|endoftext|>", "한글 and words " * 3000, *(char * 10**6 for char in " a.")], ids=len
)
def test_special_tokens_and_endless_runs_count_like_any_text(text):
    assert tokens.exact_counter(BYTES).count(text) == len(text.encode())


def test_half_a_surrogate_pair_counts():
    assert tokens.exact_counter(BYTES).count("x\ud83d") == 4 and tokens.ESTIMATE.count("x\ud83d") > 0


def test_the_counter_follows_the_model():
    counters = {name: tokens.TokenCounter(name, len) for name in ("o200k_base", "cl100k_base")}
    models = ["gpt-4o", "gpt-4", "azure/gpt-3.5-turbo", "claude-x", ""]
    chosen = [tokens.Tokenizers(counters).for_model(model).name for model in models]
    assert chosen == ["o200k_base", "cl100k_base", "cl100k_base", "o200k_base", "o200k_base"]


def test_a_download_that_hangs_leaves_a_labelled_estimate(monkeypatch, tmp_path):
    release = threading.Event()
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR")
    monkeypatch.setenv("DATA_GYM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "get", lambda url: release.wait(20) and 1 / 0)
    assert tokens.load_tokenizers(tokens.available_vocabularies()).for_model("gpt-4o").name == "estimate"
    release.set()


def test_a_named_folder_without_vocabularies_downloads_nothing(monkeypatch, caplog):
    monkeypatch.setattr(requests, "get", get := mock.Mock())
    assert tokens.available_vocabularies() == [] and tokens.load_tokenizers().default is tokens.ESTIMATE
    assert not get.called and not caplog.text


def test_a_damaged_vocabulary_is_reported_and_kept(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(requests, "get", get := mock.Mock())
    file = tmp_path / "fb374d419588a4632f3f557e76b4b70aebbca790"  # as `trimline vocabulary` leaves o200k_base
    file.write_text("cut short")
    assert tokens.load_tokenizers().default is tokens.ESTIMATE
    assert file.exists() and not get.called and "o200k_base is not used: the file is damaged" in caplog.text
