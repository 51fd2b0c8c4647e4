import threading
from unittest import mock

import requests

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
