"""Narrowing a set of cases."""

from collections.abc import Collection, Sequence

from cuelight_core.cases.case import Case, digest


def select(
    cases: Sequence[Case],
    categories: Collection[str] = (),
    tags: Collection[str] = (),
    limit: int | None = None,
) -> list[Case]:
    """A limit draws by hash of the id: the same cases each time, from all over the file."""
    wanted_categories, wanted_tags = {*map(str.casefold, categories)}, {*map(str.casefold, tags)}
    chosen = [
        case
        for case in cases
        if (not categories or case.category.casefold() in wanted_categories)
        and (not tags or wanted_tags.intersection(map(str.casefold, case.tags)))
    ]
    if limit is None:
        return chosen
    # Open cases come last, since a smoke run of those alone could not fail.
    drawn = {case.id for case in sorted(chosen, key=lambda case: (case.is_open, digest(case.id)))[:limit]}
    return [case for case in chosen if case.id in drawn]
