"""The judge and the regression feed."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.board import IN_RANGE, board
from dashboards.panels import DOLLARS, RATIO, Panel, figure, lines, stacked, stored
from dashboards.promql import of_judges, or_none, quantile, rate, series, share, total

# Flagged samples were picked for looking wrong, so only the uniform ones make a rate.
_PASSED = 'reason="uniform", outcome="pass"'
_GRADED = 'reason="uniform", outcome=~"pass|fail"'
_ADDED = 'outcome="added"'
_CALLS = rate("judge_calls_total")

_PASS_RATES = f"""\
SELECT judge_model, rubric_hash, arm, tag, count() AS graded, avg(outcome = 'pass') AS pass_rate
FROM scores FINAL
WHERE {IN_RANGE} AND reason = 'uniform' AND outcome IN ('pass', 'fail')
GROUP BY judge_model, rubric_hash, arm, tag
ORDER BY pass_rate, graded DESC
LIMIT 100"""
_RECURRING_CASES = f"""\
SELECT id, category, failures, last_seen
FROM (
    SELECT id, count() AS failures, fromUnixTimestamp64Milli(max(at_ms)) AS last_seen
    FROM case_sightings FINAL
    WHERE {IN_RANGE}
    GROUP BY id
) AS sightings
JOIN (SELECT id, category FROM cases FINAL WHERE NOT dismissed) AS kept USING id
ORDER BY failures DESC
LIMIT 100"""


def build() -> Dashboard:
    return board(
        "judge",
        "judge and regression feed",
        "Verdicts, what they cost, how far to trust them, and the cases that failures become.",
        [_headlines(), _verdicts(), _calls(), _feed()],
        from_store=_tables(),
    )


def _headlines() -> list[Panel]:
    return [
        figure(
            "Pass rate",
            "Of the uniform sample in this time range. Unscored samples count neither way.",
            RATIO,
            share(total("judge_verdicts_total", _PASSED), total("judge_verdicts_total", _GRADED)),
        ),
        figure(
            "Budget used today",
            "By all workers since midnight UTC. At 100% samples are left unscored.",
            RATIO,
            of_judges("judge_budget_used_ratio"),
            red_from=0.9,
        ),
        figure("Spent", "On the judge in this time range.", DOLLARS, total("judge_spend_dollars_total")),
        figure(
            "New cases",
            "Regression cases that the feed added in this time range.",
            "short",
            f"round({total('case_failures_total', _ADDED)})",
        ),
    ]


def _verdicts() -> list[Panel]:
    passed, graded = (rate("judge_verdicts_total", which, by="arm") for which in (_PASSED, _GRADED))
    pairs = rate("judge_verdicts_total", 'reason="pair"', by="outcome")
    return [
        lines(
            "Pass rate by arm",
            "Of the uniform sample. It is small, so expect noise; the console gives intervals.",
            RATIO,
            {"{{arm}}": share(passed, graded)},
        ),
        stacked(
            "Shadow pairs",
            "Verdicts a second, as the candidate sees them.",
            "short",
            {"{{outcome}}": or_none(pairs, "outcome", _CALLS)},
        ),
        lines(
            "Calibration",
            "Kappa against your labels, with a gap while there are none, and 1 while the judge may gate.",
            "none",
            {
                "{{mode}} kappa": f"max by (mode) ({series('judge_kappa')})",
                "{{mode}} may gate": f"max by (mode) ({series('judge_may_gate')})",
            },
        ),
    ]


def _calls() -> list[Panel]:
    return [
        stacked(
            "Calls",
            "To the judge's model: read, or why they gave no verdict.",
            "reqps",
            {"{{result}}": rate("judge_calls_total", by="result")},
        ),
        stacked(
            "Unscored",
            "Samples a second that were left without a verdict, by cause.",
            "short",
            {"{{cause}}": or_none(f"{rate('judge_unscored_total', by='cause')} > 0", "cause", _CALLS)},
        ),
        lines(
            "Waiting",
            "How long a call takes, how long after its exchange a verdict comes, and what is left of a 429.",
            "s",
            {
                "call, p95": quantile(0.95, "judge_call_seconds"),
                "exchange to verdict": of_judges("judge_delay_seconds"),
                "rate limit pause": of_judges("judge_pause_seconds"),
            },
        ),
    ]


def _feed() -> list[Panel]:
    failures = rate("judge_failures_total", by="category")
    return [
        stacked(
            "Samples taken",
            "Dialogs queued a second: drawn uniformly, flagged by a signal, or one of a shadow pair.",
            "short",
            {"{{reason}}": rate("sampled_total", by="reason")},
        ),
        stacked(
            "Failures by category",
            "Failed answers a second. Flagged samples are among them, so this is no rate of the traffic.",
            "short",
            {"{{category}}": or_none(failures, "category", _CALLS)},
        ),
        stacked(
            "What became of failures",
            "A second: added as a case, a repeat of one, over regressions.daily_cap, or too large.",
            "short",
            {"{{outcome}}": rate("case_failures_total", by="outcome")},
        ),
    ]


def _tables() -> list[Panel]:
    return [
        stored(
            "Pass rate by tag",
            "Of the uniform sample, worst first. Rates of different judges or rubrics do not compare.",
            _PASS_RATES,
            {"pass_rate": RATIO},
        ),
        stored(
            "Cases that keep failing",
            "How often production showed each regression case's failure in this time range.",
            _RECURRING_CASES,
            {"last_seen": "dateTimeFromNow"},
        ),
    ]
