"""Cases in other tools' formats, ready to run."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cuelight_core.cases import Case
from cuelight_core.cases.case import to_line
from cuelight_core.errors import UserError
from cuelight_core.textfile import writing
from cuelight_judge.evaluation.exports import inspect_ai, promptfoo

_ONLY_OURS = ("no_signals", "requires_citation", "sources")


class Exported(NamedTuple):
    command: str
    left_out: Counter[str]  # Checks that the other tool cannot run, and how many cases had each.


def write_export(kind: str, cases: Sequence[Case], folder: Path, source: Path) -> Exported:
    place = shlex.quote(str(folder))
    left_out = Counter(check for case in cases for check in _ONLY_OURS if getattr(case, check))
    if kind == "promptfoo":
        files = promptfoo.files(cases)
        command = f"promptfoo eval -c {place}/promptfooconfig.json -r openai:chat:MODEL"
    elif kind == "inspect":
        files = inspect_ai.files(cases)
        command = f"cd {place} && inspect eval task.py --model openai/MODEL -M responses_api=false"
    else:
        files = {"cases.jsonl": "".join(f"{to_line(case.to_row())}\n" for case in cases)}
        command, left_out = f"cuelight eval {place}/cases.jsonl", Counter()
    if any((folder / name).resolve() == source.resolve() for name in files):
        raise UserError(f"the export would overwrite {source}; give another --out")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
    return Exported(command, left_out)
