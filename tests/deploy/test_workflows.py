import re

from tests.support.programs import ROOT, run, tool


def test_the_workflows_pass_actionlint():
    run(tool("actionlint"), ".github/workflows/ci.yml", "deploy/github/regressions.yml")


def test_the_workflow_names_tests_that_exist():
    paths = re.findall(r"\btests/\S+", (ROOT / ".github/workflows/ci.yml").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
