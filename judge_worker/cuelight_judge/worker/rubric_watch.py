"""Takes up an edit of a rubric file while the worker runs."""

import asyncio
import logging
from typing import NoReturn

from cuelight_core.errors import UserError
from cuelight_judge.judging import Judge
from cuelight_judge.rubric import Rubrics, load_rubrics

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


async def follow_rubrics(judge: Judge) -> NoReturn:
    """An edit that is not valid is reported once, and the old rubrics stay."""
    previous: Rubrics | str = judge.rubrics
    handled = previous
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        try:
            reading: Rubrics | str = await asyncio.to_thread(load_rubrics, judge.config)
        except UserError as error:
            reading = str(error)
        # Twice the same, so that a file is not taken while an editor is halfway through saving it.
        if reading == previous and reading != handled:
            handled = reading
            if isinstance(reading, str):
                log.error("the changed rubric is refused, and the old one stays: %s", reading)
            elif reading != judge.rubrics:
                judge.rubrics = reading
                log.info("a rubric changed: verdicts start a new series, with a calibration of its own")
        previous = reading
