import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.installed import installed

ROOT = Path(__file__).parents[2]


def on_path(name):
    return shutil.which(name) or pytest.skip(f"{name} is missing; .ci/run installs it")


def tool(name):
    return installed(f"deploy/env/bin/{name}")


def run(*command, **options):
    """What a command prints. It must succeed."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
