import re

import yaml

from tests.support.programs import ROOT, on_path, run

GROUPS = yaml.safe_load((ROOT / "dashboards/alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]


def test_the_rules_pass_their_own_tests():
    run(on_path("promtool"), "test", "rules", "dashboards/alerts_test.yml")


def test_each_rule_has_a_runbook_a_test_and_a_line_in_the_docs():
    assert all(rule["annotations"]["runbook"] and rule["labels"]["severity"] for rule in RULES)
    for file in ("dashboards/alerts_test.yml", "docs/dashboards.md"):
        named = re.findall(r"\bCuelight\w+", (ROOT / file).read_text())
        assert set(named) == {rule["alert"] for rule in RULES}, file
