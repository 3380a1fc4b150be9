"""The three blocking steps that finish a batch. Each can be repeated after a failure."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from clickhouse_connect.driver.exceptions import ClickHouseError

from cuelight_core.errors import UserError
from cuelight_core.queue import Delivery, Queue
from cuelight_core.records.sample import Sample
from cuelight_core.records.score import Score
from cuelight_core.store import Store
from cuelight_judge.worker import metrics

log = logging.getLogger(__name__)

# No sample is to blame for these, so the batch waits.
_OUTAGES = (ClickHouseError, OSError, UserError)


class CaseFeed(Protocol):
    def consider(self, judged: Sequence[tuple[Sample, Score | None]]) -> None: ...


@dataclass
class Job:
    sample: Sample
    deliveries: list[Delivery] = field(default_factory=list)  # Several, if the queue holds it twice.
    score: Score | None = None
    is_new: bool = False  # The score is not from an earlier delivery.
    defect: str = ""  # Why it goes to the dead letters.


def store_scores(store: Store, batch: Sequence[Job]) -> None:
    scores = [job.score for job in batch if job.score and job.is_new]
    store.insert("scores", scores)
    for score in scores:
        metrics.count_score(score)


def offer(feed: CaseFeed, batch: Sequence[Job]) -> None:
    jobs = [job for job in batch if not job.defect]
    try:
        feed.consider([(job.sample, job.score) for job in jobs])
    except _OUTAGES:
        raise
    except Exception as error:
        if len(jobs) == 1:
            log.exception("cannot make a case of exchange %s", jobs[0].sample.exchange)
            jobs[0].defect = f"the regression feed failed: {type(error).__name__}"
            return
        for job in jobs:
            offer(feed, [job])


def release(queue: Queue, batch: Sequence[Job]) -> None:
    for job in batch:
        while job.defect and job.deliveries:
            queue.bury(job.deliveries[-1], job.defect)
            job.deliveries.pop()
    done = [job for job in batch if not job.defect]
    queue.ack([delivery for job in done for delivery in job.deliveries])
    for job in done:
        is_repeat = job.score and not job.is_new
        (metrics.REDELIVERED if is_repeat else metrics.SAMPLES.labels(job.sample.reason)).inc()
