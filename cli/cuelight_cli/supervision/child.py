"""One supervised process, restarted when it dies."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Callable, Sequence

from msgspec import Struct, json

from cuelight_cli.role import RESTART_ME
from cuelight_core.tasks import spawn, wait_at_most

log = logging.getLogger(__name__)

_HEALTHY_AFTER_SECONDS = 10
_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 10


def _leave_the_terminal_to_the_supervisor() -> None:
    # Ctrl-C and a hang-up reach every process of the group, and children must stop in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)


class Child:
    def __init__(self, name: str, module: str, fds: Sequence[int], order: Callable[[], Struct]) -> None:
        self._name = name
        self._module = module
        self._fds = fds
        self._order = order
        self._process: asyncio.subprocess.Process | None = None
        self._stopping = asyncio.Event()
        self._keeper = spawn(self._keep_running(), name)

    @property
    def has_ended(self) -> bool:
        return self._keeper.done()

    def send_order(self) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(json.encode(self._order()) + b"\n")

    def retire(self) -> None:
        """A second order tells a relay to finish its open requests, however long they take, and exit."""
        self._stopping.set()
        self.send_order()

    async def stop(self, seconds: float) -> None:
        self._stopping.set()
        self._end_orders()
        _, late = await asyncio.wait([self._keeper], timeout=seconds)
        if late:
            log.error("%s did not stop within %g s; killing it", self._name, seconds)
            self.kill()
            await self._keeper

    def kill(self) -> None:
        self._stopping.set()
        if self._process and self._process.returncode is None:
            self._process.kill()

    def _end_orders(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    async def _keep_running(self) -> None:
        backoff = 0.0
        while not self._stopping.is_set():
            started = time.monotonic()
            outcome = await self._run_once()
            if self._stopping.is_set() or outcome is None:
                continue
            if time.monotonic() - started > _HEALTHY_AFTER_SECONDS:
                backoff = 0
            log.error(
                "%s %s; starting it again%s", self._name, outcome, f" in {backoff:g} s" if backoff else ""
            )
            await wait_at_most(backoff, self._stopping)
            backoff = min(2 * backoff or _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)

    async def _run_once(self) -> str | None:
        """How the process ended, or `None` if it asked to be restarted."""
        try:
            # -P keeps the working folder, which may be the app's, off the module path.
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-Pm", self._module),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=self._fds,
                preexec_fn=_leave_the_terminal_to_the_supervisor,
            )
        except OSError as error:
            return f"could not start ({error.strerror})"
        self.send_order()
        if self._stopping.is_set():
            self._end_orders()
        code = await self._process.wait()
        if code == RESTART_ME:
            return None
        return f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
