"""`trimline vocabulary`."""

import argparse
import os

from trimline.cli.terminal import Failure, say
from trimline.text.vocabularies import download_vocabularies


def run(options: argparse.Namespace) -> int:
    folder = os.environ["TIKTOKEN_CACHE_DIR"] = os.path.abspath(options.folder)
    try:
        os.makedirs(folder, exist_ok=True)
        complete = download_vocabularies(wait=120)
    except OSError as error:
        raise Failure(f"{options.folder}: cannot make the folder: {error.strerror}") from None
    if not complete:
        raise Failure("The vocabularies could not be downloaded from openaipublic.blob.core.windows.net.")
    say(f"Done. Set TIKTOKEN_CACHE_DIR={folder}, or copy the folder to where Trimline runs.")
    return 0
