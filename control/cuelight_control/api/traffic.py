"""Totals, slices and series."""

from typing import Annotated

from fastapi import APIRouter, Query

from cuelight_control.traffic import Slices, Slicing, Summary, read_series, read_slices, read_summary
from cuelight_core.store import Store


def router(store: Store) -> APIRouter:
    routes = APIRouter(tags=["traffic"])

    @routes.get("/api/summary")
    def summary() -> Summary:
        return read_summary(store)

    @routes.get("/api/traffic")
    def slices(slicing: Annotated[Slicing, Query()]) -> Slices:
        """Rates, latency and cost, the busiest slice first."""
        return read_slices(store, slicing)

    @routes.get("/api/traffic/series")
    def series(slicing: Annotated[Slicing, Query()]) -> Slices:
        """The same over time, for the busiest slices."""
        return read_series(store, slicing)

    return routes
