import os
import subprocess
import sys

CUELIGHT = [sys.executable, "-m", "cuelight_cli"]


def cuelight(*arguments, cwd=None, env=None):
    """Run the real command to its end."""
    return subprocess.run(
        [*CUELIGHT, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=170,
    )
