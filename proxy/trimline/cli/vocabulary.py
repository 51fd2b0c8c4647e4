"""`trimline vocabulary`: downloads tiktoken's vocabularies, for a machine that has no internet access."""

import argparse
import os

from trimline.cli.terminal import Failure, failing_with, say
from trimline.text.vocabularies import download_vocabularies


def run(options: argparse.Namespace) -> int:
    folder = os.environ["TIKTOKEN_CACHE_DIR"] = os.path.abspath(options.folder)
    with failing_with(f"{options.folder}: cannot make the folder"):
        os.makedirs(folder, exist_ok=True)
        complete = download_vocabularies(wait=120)
    if not complete:
        raise Failure("The vocabularies could not be downloaded from openaipublic.blob.core.windows.net.")
    say(f"Done. Set TIKTOKEN_CACHE_DIR={folder}, or copy the folder to where Trimline runs.")
    return 0
