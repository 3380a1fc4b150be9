"""A rollout's evidence as one document, for a pull request or a review."""

from cuelight_control.report.content import Report, gather_report
from cuelight_control.report.render import as_html, as_markdown

__all__ = ["Report", "as_html", "as_markdown", "gather_report"]
