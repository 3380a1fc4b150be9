"""The commands that need no running sidecar."""

from functools import partial
from pathlib import Path

from benchmarks.judging import data
from benchmarks.judging.figures import Steps, run


def time_commands(folder: Path, models: data.Models, size: int) -> Steps:
    for_judge = (data.case(n, expected_behavior="Gives the return period.") for n in range(size))
    data.write_lines(folder / "judged.jsonl", (case.to_row() for case in for_judge))
    data.write_lines(folder / "cases.jsonl", (data.case(n).to_row() for n in range(size)))
    data.write_lines(folder / "labels.jsonl", data.labels(size))
    data.write_lines(folder / "dialogs.jsonl", data.logged_dialogs(size))
    (folder / "cuelight.toml").write_text(f"""
        upstream.base_url = "{models.base_url}"
        judge.model = "{data.JUDGE}"
        prices.{data.JUDGE} = {{ input = 0.1, output = 0.4 }}
        regressions.max_cost_usd = 10_000
    """)
    cuelight = partial(run, folder)
    evaluate = partial(cuelight, "eval", "cases.jsonl", says=f"{size:,} passed")

    yield "`eval --save`", evaluate("--save", "base.json")
    yield "`eval --runs 3`", evaluate("--runs", 3)
    yield (
        "`eval --compare-to --report --junit`",
        evaluate("--compare-to", "base.json", "--report", "report.md", "--junit", "junit.xml"),
    )
    yield "`eval --update`", evaluate("--update", says=f"Marked {size:,} case")
    yield "`eval`, every case judged", cuelight("eval", "judged.jsonl", says=f"{size:,} passed")
    yield (
        "`calibrate`",
        cuelight("calibrate", "--labels", "labels.jsonl", "--json", says=f'"labels": {size},'),
    )
    yield (
        "`replay`, three requests a dialog",
        cuelight(
            "replay", "dialogs.jsonl", "--base-url", models.base_url, says=f"{size:,} dialogs; 0 failed"
        ),
    )
    yield "`cases list`", cuelight("cases", "list", "cases.jsonl", says=f"{size:,} in all")
    for kind in ("promptfoo", "inspect"):
        exported = cuelight("cases", "export", "cases.jsonl", "--format", kind, says=f"Wrote {size:,}")
        yield f"`cases export --format {kind}`", exported
