"""Traffic, latency, cost and quality over time."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

from fastapi import APIRouter, Request, Response

from cuelight_control.console import formats
from cuelight_control.console.charts import Chart, draw_chart
from cuelight_control.console.rendering import NONE, Services, as_filter, filled, page, page_routes
from cuelight_control.traffic import Dimension, Slice, Slices, Slicing, read_series, read_slices
from cuelight_control.verdicts.rates import PassRate, read_pass_rate
from cuelight_core import calibration
from cuelight_core.clock import now_ms
from cuelight_core.records.exchange import Signal
from cuelight_core.records.score import Mode
from cuelight_core.store import Store

RANGES = ("15m", "1h", "6h", "24h", "7d", "30d")

_FEWEST_STEPS = 24  # So that the first request is a bar, and not a wall.


@dataclass(frozen=True)
class Figure:
    title: str
    of: Callable[[Slice], float | None]
    show: Callable[[float | None], str]
    behind: dict[str, str]  # The filter that lists its exchanges.
    stacked: bool = False


def _figures(signal: Signal | None) -> dict[str, Figure]:
    flagged = Figure("Any signal", attrgetter("flagged_rate"), formats.percent, {"signal": "any"})
    if signal:
        title = formats.words(signal).capitalize()
        flagged = Figure(title, lambda each: each.signal_rates[signal], formats.percent, {"signal": signal})
    return {
        "requests": Figure("Requests", attrgetter("requests"), formats.compact, {}, stacked=True),
        "errors": Figure("Errors", attrgetter("error_rate"), formats.percent, {"error": "any"}),
        "signals": flagged,
        "latency": Figure("Latency, p95", attrgetter("latency_ms.p95"), formats.millis, {}),
        "first_token": Figure("First token, p95", attrgetter("first_token_ms.p95"), formats.millis, {}),
        "cost": Figure("Cost", attrgetter("cost_usd"), formats.dollars, {}, stacked=True),
    }


class Timeline:
    """A series on an even grid of steps, where the store gives only those with traffic."""

    def __init__(self, series: Slices) -> None:
        self.step_ms = step_ms = series.step_ms or 1
        self._slices = {(each.key or NONE, each.at_ms or 0): each for each in series.slices}
        times = [at_ms for _, at_ms in self._slices]
        self.end_ms = max(times) + step_ms
        self.start_ms = min(*times, self.end_ms - _FEWEST_STEPS * step_ms)
        # By first appearance, so that a key keeps its colour when another arrives or overtakes it.
        self.keys = list(dict.fromkeys(key for key, _ in self._slices))

    def chart(self, figure: Figure) -> Chart | None:
        times = range(self.start_ms, self.end_ms, self.step_ms)
        values = {
            key: [figure.of(found) if (found := self._slices.get((key, at))) else None for at in times]
            for key in self.keys
        }
        return draw_chart(values, figure.show, stacked=figure.stacked)


def router(services: Services) -> APIRouter:
    routes = page_routes()

    @routes.get("/")
    def overview(request: Request, plot: Signal | None = None) -> Response:
        store = services.store
        query = {"since": "24h", "by": "model"} | filled(request)
        scope = {key: value for key, value in query.items() if key not in ("by", "plot")}
        slicing = Slicing.model_validate(as_filter(scope) | {"by": query["by"]})
        shared = {"query": query, "scope": scope, "ranges": RANGES, "dimensions": list(Dimension)}
        series = read_series(store, slicing)
        totals = read_slices(store, slicing.model_copy(update={"by": None})).slices if series.slices else []
        if not totals:
            is_new = not store.select(dict, "SELECT id FROM exchanges LIMIT 1")
            return page(request, "overview", total=None, is_new=is_new, config=services.config, **shared)
        return page(
            request,
            "overview",
            total=totals[0],
            sliced=read_slices(store, slicing),
            timeline=Timeline(series),
            figures=_figures(plot),
            judged=_pass_rate(store, slicing.since),
            config=services.config,
            now_ms=now_ms(),
            **shared,
        )

    return routes


def _pass_rate(store: Store, since_ms: int) -> PassRate | None:
    series = calibration.read_series(store, Mode.POINTWISE)
    return read_pass_rate(store, series[0], since_ms, now_ms()) if series else None
