"""The baseline's answer beside the candidate's, the worst pair first."""

import asyncio

from fastapi import APIRouter, Request, Response

from cuelight_control.console.marking import mark_answers
from cuelight_control.console.pages.rollout import history
from cuelight_control.console.rendering import Services, filled, page, page_routes
from cuelight_control.rollout.ledger import Entry
from cuelight_control.verdicts import PairSearch, read_pairs
from cuelight_control.verdicts.rates import read_win_rates
from cuelight_core.calibration import read_series
from cuelight_core.records.score import Mode

PAGE = 10


def router(services: Services) -> APIRouter:
    routes, store = page_routes(), services.store

    def render(request: Request, rollouts: list[Entry]) -> Response:
        query = ({"rollout": rollouts[0].rollout} if rollouts else {}) | filled(request)
        search = PairSearch.model_validate(query | {"limit": PAGE + 1})
        pairs = read_pairs(store, search, services.text_since_ms)
        rates = (
            rate
            for series in read_series(store, Mode.PAIRWISE)
            for rate in read_win_rates(store, series, services.text_since_ms)
            if rate.rollout == search.rollout
        )
        return page(
            request,
            "compare",
            query=query,
            search=search,
            rollouts=rollouts,
            rate=next(rates, None),
            pairs=[(pair, mark_answers(pair.baseline, pair.candidate)) for pair in pairs[:PAGE]],
            has_more=len(pairs) > PAGE,
            page_size=PAGE,
            config=services.config,
        )

    @routes.get("/compare")
    async def compare(request: Request) -> Response:
        return await asyncio.to_thread(render, request, history(services.controller))

    return routes
