import random

import pytest
import regex
import tiktoken

from trimline.text import tokens
from trimline.text.vocabularies import VOCABULARIES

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


@pytest.mark.parametrize("name", VOCABULARIES)
def test_no_word_of_a_vocabularys_pattern_reaches_across_two_pieces(name):
    chance, pattern = random.Random(0), regex.compile(VOCABULARIES[name].split_pattern)
    bits = [
        "word",
        "Word",
        "말",
        "12",
        " ",
        "  ",
        "\n",
        "\n",
        "\r\n",
        "/",
        "#",
        "-",
        "*",
        "<",
        "`",
        ".",
        "'s",
        "\t",
        "_",
    ]
    for _ in range(40):
        text = "".join(chance.choices(bits, k=2000))
        pieces = tokens.exact_counter(BYTES).pieces(text)
        assert len(pieces) > 3 and [word for piece in pieces for word in pattern.findall(piece)] == pattern.findall(
            text
        )
