"""Runs rollouts: follows the config, checks the gates and takes operators' verbs, on one event loop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from msgspec import structs

from cuelight_control.rollout import metrics
from cuelight_control.rollout.admission import require_prices
from cuelight_control.rollout.check import Checker
from cuelight_control.rollout.counts import RowCounter
from cuelight_control.rollout.decide import Decision
from cuelight_control.rollout.funnel import Funnel, funnel_of
from cuelight_control.rollout.gates import terms_of
from cuelight_control.rollout.keeper import Keeper
from cuelight_control.rollout.ledger import Entry, Ledger, back_up, restore
from cuelight_control.rollout.state import ACTIVE, Event, Phase, Rollout, State, new_rollout
from cuelight_control.rollout.status import Refusal, Status
from cuelight_control.rollout.verbs import Verb, interpret
from cuelight_control.rollout.webhooks import Notifier
from cuelight_core.clock import now_ms
from cuelight_core.config import Config
from cuelight_core.errors import UserError
from cuelight_core.routing.plan import Patch, Plan
from cuelight_core.store import Store
from cuelight_core.tasks import repeat, spawn

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2
_VETTING_POLL_SECONDS = 0.2
_RECOVERED = (
    "The rollout state was lost or corrupt. The last known baseline is served, and nothing starts until "
    "`cuelight rollout start`."
)
_RESTORED = "a restored state may have missed its rollback, so only `cuelight rollout start` starts it"

# Given the baseline's patches and the candidate's, says how it fails the regression cases, if it does.
Evaluate = Callable[[Config, tuple[Patch, ...], Patch], Awaitable[str | None]]


class Controller:
    def __init__(
        self,
        config: Config,
        store: Store,
        publish: Callable[[Plan], None],
        *,
        backlog_seconds: Callable[[], float] = lambda: 0,
        evaluate: Evaluate | None = None,
    ) -> None:
        """`backlog_seconds` says how long the oldest record has waited for the store, and may block."""
        self.store, self.rows = store, RowCounter(store)
        self._checker, self._evaluate = Checker(store, backlog_seconds), evaluate
        self._ledger = Ledger(config.storage.private_dir())
        self._keeper = Keeper(self._ledger, config.rollout, publish)
        self._notifier = Notifier(self._ledger)
        self._wake = asyncio.Event()
        self._backed_up: State | None = None
        self.ready = asyncio.Event()  # Set with the first plan.
        self.reload(config)

    def reload(self, config: Config) -> None:
        """Raises `UserError`, and keeps the old config, if the new one names a missing file or variable."""
        wanted = config.patch(config.rollout.candidate) if config.rollout.candidate else None
        self._notifier.configure(config.rollout.webhooks)
        self.config, self._wanted, self._keeper.settings = config, wanted, config.rollout
        self._config_is_new = True
        self._wake.set()

    async def run(self) -> NoReturn:
        helpers = [
            spawn(repeat(self._beat, HEARTBEAT_SECONDS, "publishing the plan"), "rollout heartbeat"),
            spawn(repeat(self._back_up, 0.5, "backing up the rollout state"), "rollout backup"),
            spawn(self._notifier.run(), "webhooks"),
        ]
        try:
            await repeat(self._step_and_rest, 0, "checking the rollout")
        finally:
            for helper in helpers:
                helper.cancel()

    def close(self) -> None:
        self._ledger.close()

    def status(self) -> Status:
        return self._keeper.status()

    def log(self, rollout: str | None = None, limit: int = 200) -> list[Entry]:
        return self._ledger.entries(rollout, limit)

    async def funnel(self, rollout: str | None = None) -> Funnel:
        """Of the latest rollout, unless one is named."""
        if not (rollout := rollout or self.status().rollout):
            return Funnel()
        started_ms = next((entry.at_ms for entry in self.log(rollout) if entry.event is Event.START), 0)
        return funnel_of(await asyncio.to_thread(self.rows.of_rollout, started_ms), rollout)

    async def start(self, candidate: str | None = None, reason: str = "") -> Status:
        if not (name := candidate or self.config.rollout.candidate):
            raise UserError("name the candidate to start, or set rollout.candidate")
        rollout = await self._admit(self.config.patch(name))
        if (current := self._keeper.state.rollout) and current.phase in ACTIVE:
            raise UserError(f"the rollout of {current.patch.name} is {current.phase}; roll it back first")
        self._keeper.notice, self._keeper.refused = "", None
        self._keeper.start(rollout, "operator", f"Started by an operator{f': {reason}' if reason else '.'}")
        self._wake.set()
        return self.status()

    def act(self, verb: Verb, reason: str = "", candidate: str | None = None) -> Status:
        """With `candidate`, the verb is refused unless that is the one that it would act on."""
        if decision := interpret(verb, self._keeper.state, self._keeper.decision, reason, candidate):
            self._keeper.commit(decision, "operator")
            # A change of terms waits for a paused rollout to resume.
            self._config_is_new |= verb is Verb.RESUME
            self._wake.set()
        return self.status()

    def has_issued(self, version: int) -> bool:
        return self._keeper.has_issued(version)

    def contradict(self) -> None:
        """A sidecar holds a plan from a later copy of this state."""
        self._keeper.distrust("Sidecars have plans that this state never issued (`cuelight fleet status`)")

    async def _step_and_rest(self) -> None:
        self._wake.clear()
        try:
            await self.step()
        finally:
            task = asyncio.current_task()
            if not (task and task.cancelling()):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), self.config.rollout.check_seconds)

    async def step(self) -> None:
        """Bring the state in line with the config and the evidence, once."""
        keeper = self._keeper
        if self._ledger.state is None or self._ledger.state.home != self._ledger.home:
            await self._move_in()
        keeper.repair()
        if self._config_is_new:
            config = self.config
            await self._follow_config()
            self._config_is_new = self.config is not config
        keeper.publish()
        self.ready.set()
        rollout = keeper.state.rollout
        if rollout and rollout.on_trial:
            await self._check(rollout)
            return
        if rollout and not rollout.vetted and rollout.phase is Phase.WARMING:
            await self._vet(rollout)
        keeper.fresh_at = time.monotonic()
        metrics.SHADOW_SPEND.set(0)

    async def _move_in(self) -> None:
        """Make a first state, or take over one that was lost or copied."""
        keeper = self._keeper
        if self._ledger.state is None:
            state = await asyncio.to_thread(restore, self.store, self._ledger.was_damaged)
            keeper.write(state)
            if state.recovered:
                keeper.record(state, Decision(Event.RECOVER, _RECOVERED), "controller")
        elif keeper.state.home:
            keeper.repair()
            keeper.distrust("This state is a copy, such as a restored backup")
        keeper.save(structs.replace(keeper.state, home=self._ledger.home))

    async def _beat(self) -> None:
        if self.ready.is_set():
            self._keeper.publish()

    async def _back_up(self) -> None:
        if (state := self._ledger.state) and self.ready.is_set() and _essence(state) != self._backed_up:
            await asyncio.to_thread(back_up, self.store, _essence(state))
            self._backed_up = _essence(state)

    async def _admit(self, patch: Patch) -> Rollout:
        config = self.config
        terms = terms_of(config.rollout)
        await asyncio.to_thread(require_prices, config, terms, self._keeper.state.baseline, patch)
        return new_rollout(patch, terms, now_ms(), vetted=not config.rollout.eval_first)

    async def _follow_config(self) -> None:
        keeper, wanted = self._keeper, self._wanted
        state, digest = keeper.state, wanted.digest if wanted else ""
        current = state.rollout if state.phase in ACTIVE else None
        has_changed = digest != state.configured
        keeper.notice, keeper.refused = "", None
        if wanted and digest not in state.ran and not state.recovered and (has_changed or not current):
            if not await self._restart(wanted, "the config names a new candidate"):
                return
        elif current and has_changed and current.patch.digest == state.configured:
            keeper.commit(Decision(Event.ABANDON, "The config no longer names this candidate."), "config")
        elif current and current.phase is not Phase.PAUSED and current.terms != terms_of(keeper.settings):
            await self._restart(current.patch, "the config's stages or gates changed")
        keeper.save(structs.replace(keeper.state, configured=digest))
        latest = keeper.state.rollout
        if wanted and latest and latest.patch.digest != digest and digest in state.ran:
            keeper.notice = f"{wanted.name} has run before, so only `cuelight rollout start` starts it again."
        elif wanted and digest not in state.ran and state.recovered:
            keeper.notice = f"{wanted.name} has not started: {_RESTORED}."
            keeper.refused = Refusal(wanted.name, digest, keeper.notice)

    async def _restart(self, patch: Patch, why: str) -> bool:
        keeper = self._keeper
        before = keeper.state.rollout
        try:
            rollout = await self._admit(patch)
        except UserError as error:
            keeper.notice = f"{patch.name} has not started: {error}."
            keeper.refused = Refusal(patch.name, patch.digest, keeper.notice)
            log.error("%s", keeper.notice)
            if before is None:
                keeper.decision = Decision(None, keeper.notice)
            return False
        if keeper.state.rollout is not before:
            # An operator acted meanwhile, and may have rolled this very candidate back.
            await self._follow_config()
            return False
        if keeper.state.phase in ACTIVE:
            keeper.commit(Decision(Event.ABANDON, f"Superseded: {why}."), "config")
        keeper.start(rollout, "config", f"Started: {why}.")
        return True

    async def _vet(self, rollout: Rollout) -> None:
        self._keeper.decision = Decision(None, "Running the regression cases against the candidate.")
        running = spawn(self._run_cases(rollout), "the regression cases")
        try:
            # An operator's verb makes the result moot, so no further call is paid for.
            while self._keeper.state.rollout is rollout:
                if running.done():
                    self._keeper.commit(running.result(), "controller")
                    self._wake.set()
                    return
                await asyncio.wait([running], timeout=_VETTING_POLL_SECONDS)
        finally:
            running.cancel()

    async def _run_cases(self, rollout: Rollout) -> Decision:
        try:
            if self._evaluate is None:
                raise UserError("this process cannot run them")
            failure = await self._evaluate(self.config, self._keeper.state.baseline, rollout.patch)
        except Exception as error:
            # Trying again at each check would pay for the same calls again.
            log.error("the regression cases could not be run", exc_info=not isinstance(error, UserError))
            return Decision(Event.ABANDON, f"The regression cases could not be run: {error}")
        if failure:
            return Decision(Event.ROLL_BACK, f"Failed the regression cases: {failure}", "regressions")
        return Decision(Event.VET, "The candidate passed the regression cases.")

    async def _check(self, rollout: Rollout) -> None:
        keeper, config = self._keeper, self.config
        try:
            with metrics.CHECK_SECONDS.time():
                baseline = keeper.state.baseline
                found = await asyncio.to_thread(self._checker.check, rollout, baseline, config, now_ms())
        except Exception:
            keeper.trouble = "the store cannot be read"
            if keeper.state.rollout is rollout:
                keeper.decision = Decision(None, f"Holding: {keeper.trouble}.", gates=keeper.decision.gates)
            raise
        keeper.trouble = found.evidence.trouble
        if not keeper.trouble:
            keeper.fresh_at = time.monotonic()
        if keeper.state.rollout is not rollout or self.config is not config:
            return  # An operator or the config got there first.
        decision = found.decision
        if rollout.watching and decision.event is not Event.UNDO:
            decision = replace(decision, gates=keeper.decision.gates)  # Those that it was promoted on.
        keeper.evidence, keeper.mirror_hold = found.evidence, found.mirror_hold
        metrics.SHADOW_SPEND.set(found.spend.usd)
        keeper.save(structs.replace(keeper.state, rollout=found.rollout))
        if decision.event:
            keeper.commit(decision, "controller")
            self._wake.set()
        else:
            keeper.decision = decision
            keeper.publish()


def _essence(state: State) -> State:
    return structs.replace(state, rollout=None)
