"""Reads a whole case file strictly: one bad line stops it, since a case left out could hide a failure."""

from collections.abc import Iterator
from pathlib import Path

from cuelight_core.cases.case import Case, Row
from cuelight_core.cases.file import CaseFile
from cuelight_core.cases.rows import COLUMNS, parse_case
from cuelight_core.cases.vetting import vet
from cuelight_core.errors import UserError
from cuelight_core.tabular import is_table, read_rows


def read_cases(path: Path) -> list[Case]:
    """Every case of a JSONL or CSV file."""
    return [case for _, case in read_rows_as_cases(path)]


def read_rows_as_cases(path: Path) -> Iterator[tuple[Row, Case]]:
    CaseFile(path).settle()
    lines, from_table = dict[str, int](), is_table(path)
    for number, row in read_rows(path, COLUMNS):
        try:
            case = parse_case(row, from_table=from_table)
            vet(case)
            if lines.setdefault(case.id, number) != number:
                raise ValueError(f"the id {case.id!r} is already on line {lines[case.id]}")
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number}: {error}") from error
        yield row, case
