"""Regression cases: the format, the file, and the store's copy.

A *case* is an input with an *expectation*. An *open* case is a known failure; any other *guards* the build.
The feed writes each new case to the store, and from there it reaches case files: at once on the worker's
machine, and through `cases sync` in a checkout.
"""

from cuelight_core.cases.case import Case, Source
from cuelight_core.cases.file import CaseFile, erase_user
from cuelight_core.cases.reading import read_cases
from cuelight_core.cases.rows import parse_case

__all__ = ["Case", "CaseFile", "Source", "erase_user", "parse_case", "read_cases"]
