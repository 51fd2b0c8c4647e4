import pytest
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
