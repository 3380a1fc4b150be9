"""The judge's queue: its lag and its dead letters."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict

from cuelight_core.queue import DeadLetter, Queue


@dataclass(frozen=True)
class QueueStatus:
    lag: int | None


class Replay(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ids: list[str] | None = None


@dataclass(frozen=True)
class Replayed:
    replayed: int


def router(queue: Queue) -> APIRouter:
    routes = APIRouter(tags=["queue"])

    @routes.get("/api/queue")
    def status() -> QueueStatus:
        """How many samples no judge worker has finished; null while the broker cannot say."""
        return QueueStatus(queue.lag())

    @routes.get("/api/queue/dead")
    def dead_letters(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> list[DeadLetter]:
        """Samples that could not be finished, oldest first, each with its reason."""
        return queue.dead_letters(limit)

    @routes.post("/api/queue/replay")
    def replay(which: Replay) -> Replayed:
        """Queue the named dead letters again; with no `ids`, all of them."""
        return Replayed(queue.replay(which.ids))

    return routes
