"""Whether a split is the one that was asked for. It may be checked at any time."""

from math import lgamma, log

_PRIOR_CLUSTERS = 100


def split_is_off(hits: int, total: int, share: float, odds: float = 1000) -> bool:
    """True once another share explains `hits` of `total` better by `odds`; wrong with chance 1/`odds`."""
    a, b, misses = _PRIOR_CLUSTERS * share, _PRIOR_CLUSTERS * (1 - share), total - hits
    any_share = _log_beta(a + hits, b + misses) - _log_beta(a, b)
    return any_share - hits * log(share) - misses * log(1 - share) >= log(odds)


def _log_beta(a: float, b: float) -> float:
    return lgamma(a) + lgamma(b) - lgamma(a + b)
