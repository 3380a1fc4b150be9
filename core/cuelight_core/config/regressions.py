"""The regression feed."""

from pathlib import Path

from cuelight_core.config.section import ConfigPath, Section


class RegressionsConfig(Section):
    """Where production failures become cases."""

    path: ConfigPath = Path("evals/regressions.jsonl")
    """The regression file."""
