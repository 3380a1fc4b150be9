"""The command in the test's own process, where starting another would take most of the test's time."""

import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from cuelight_cli.main import main


def cuelight(*arguments, cwd="."):
    argv, out, err = ["cuelight", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", argv),
        chdir(cwd),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return CompletedProcess(argv, ended.value.code, out.getvalue(), err.getvalue())
