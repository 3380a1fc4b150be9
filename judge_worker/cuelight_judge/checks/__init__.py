"""What code can tell about an answer to a case. The feed and `eval` share these checks."""

from cuelight_judge.checks.code import Check, Checker, abstains, vote

__all__ = ["Check", "Checker", "abstains", "vote"]
