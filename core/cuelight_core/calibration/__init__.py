"""Whether the judge's verdicts can be trusted.

A *series* is the verdicts of one resolved model under one rubric hash. A *calibration* compares a series,
in one mode, with people's labels. The judge's *standing* is what those calibrations allow it today.
"""

from cuelight_core.calibration.standing import IN_SERIES, Series, Standing, judge_standing
from cuelight_core.calibration.trust import LABEL_LIFE_MS, Calibration, Trust, calibrate

__all__ = [
    "IN_SERIES",
    "LABEL_LIFE_MS",
    "Calibration",
    "Series",
    "Standing",
    "Trust",
    "calibrate",
    "judge_standing",
]
