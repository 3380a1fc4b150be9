from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def installed(name):
    """A file that `.ci/run` installs. Without it, the test is skipped."""
    if not (TOOLS / name).exists():
        pytest.skip(f".tools/{name} is missing; .ci/run installs it")
    return TOOLS / name
