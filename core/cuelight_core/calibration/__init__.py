from cuelight_core.calibration.series import IN_SERIES, Series, read_series
from cuelight_core.calibration.standing import Standing, judge_standing, recent_labels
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
    "read_series",
    "recent_labels",
]
