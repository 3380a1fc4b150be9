import json
import sys
from types import SimpleNamespace

import pytest

from cuelight_cli.main import main


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def cases(tmp_path):
    def write(*rows):
        lines = (json.dumps({"id": f"c{n}", "input": f"q{n}"} | row) + "\n" for n, row in enumerate(rows))
        (tmp_path / "cases.jsonl").write_text("".join(lines))

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    """The command, in this process: importing the SDK anew would take most of each test's time."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cuelight", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=ended.value.code, out=out, err=err, json=out[:1] == "{" and json.loads(out)
        )

    return command


@pytest.fixture
def evaluate(run):
    return lambda url, *options: run(
        "eval", "cases.jsonl", "--base-url", url, "--model", "gpt-4o", "--retries", 0, "--json", *options
    )
