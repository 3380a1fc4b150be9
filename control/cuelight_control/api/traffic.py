"""Totals, slices and series."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import APIRouter, Query

from cuelight_control.rollout.funnel import Funnel
from cuelight_control.traffic import Slices, Slicing, Summary, Totals, read_series, read_slices
from cuelight_core.store import Store


def router(store: Store, funnel: Callable[[], Awaitable[Funnel]]) -> APIRouter:
    routes = APIRouter(tags=["traffic"])
    totals = Totals(store)

    @routes.get("/api/summary")
    async def summary() -> Summary:
        return await asyncio.to_thread(totals.summary, await funnel())

    @routes.get("/api/traffic")
    def slices(slicing: Annotated[Slicing, Query()]) -> Slices:
        """Rates, latency and cost, the busiest slice first."""
        return read_slices(store, slicing)

    @routes.get("/api/traffic/series")
    def series(slicing: Annotated[Slicing, Query()]) -> Slices:
        """The same over time, for the busiest slices."""
        return read_series(store, slicing)

    return routes
