"""Recorded exchanges and labelled sets. Their licences keep them out of the repository."""

import json
import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("CUELIGHT_TEST_DATA") or Path(__file__).parents[3] / "shared" / "data")


def corpus_file(name):
    if not FOLDER.is_dir():
        pytest.skip("CUELIGHT_TEST_DATA does not name the folder of recorded and labelled data")
    return FOLDER / name


def corpus_rows(name):
    with corpus_file(name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
