"""The hook that runs a share of each codelet's GPU tasks under the kernel probes."""

import math
import threading
from collections import Counter

from stardial.profiling._accounting.worker_account import WorkerAccount
from stardial.profiling._base.errors import ProbeUnavailable
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format.events.launch import LaunchEvent
from stardial.profiling._format.events.source_line import SourceLineEvent
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._probes.kernels import session
from stardial.profiling._probes.kernels.alternation import Alternation
from stardial.profiling._probes.kernels.figures import COUNTED, Request
from stardial.profiling._probes.kernels.instruments import LaunchCall
from stardial.profiling._probes.kernels.live import LiveControl
from stardial.profiling._probes.kernels.source import Excerpts
from stardial.profiling._recording.writer import TraceWriter
from stardial.workers._hooks.base import Hook
from stardial.workers._probe_results import ProbeResults
from stardial.workers._protocols import Job

_MAX_CODELETS = 10_000


class KernelHook(Hook):
    """Chooses a codelet's first task, and then one in every 1 / share.

    With both probes on, it chooses the first two tasks, and the probes alternate.
    """

    what = "what kernels do"

    def __init__(
        self,
        request: Request,
        share: float,
        live: LiveControl | None,
        context: int | None,
        node: int,
        account: WorkerAccount,
        warn_once: WarnOnce,
        trace_writer: TraceWriter | None,
    ) -> None:
        self.warn_once = warn_once
        self._always = request
        self._share = share
        self._live = live
        self._context = context
        self._node = node
        self._account = account
        self._trace_writer = trace_writer
        self._session: session.Session | None = None
        self._metrics = request.metrics
        self._tasks: Counter[str] = Counter()
        self._alternation = Alternation()
        self._excerpts = Excerpts()
        self._request: Request | None = None
        self._launches: list[Launch] = []

    def open(self) -> None:
        self._thread = threading.get_ident()
        if self._always.metrics or self._always.period:  # live control attaches only on demand
            self._attach()

    def before(self, job: Job) -> None:
        self._request = self._choose(job.name)
        if self._request is not None:
            slows = bool(self._request.period or self._request.metrics & COUNTED)
            job.probed = ProbeResults(instrumented=slows)
            self._attach().add(self)

    def after(self, job: Job) -> None:
        if self._request is not None and job.probed is not None:
            self._attach().remove(self)
            job.probed, self._launches = job.probed._replace(launches=tuple(self._launches)), []
            for launch in job.probed.launches:
                self._record(job.number, job.probed.instrumented, launch)
        if self._live is not None and "instructions" in self._metrics and self._account.enabled:
            self._live.unmeasured.note_call(job.name, self._instructions_of(job))

    def _instructions_of(self, job: Job) -> int | None:
        """Return the instructions of a task's kernels, or `None` if none was counted."""
        launches = () if job.probed is None else job.probed.launches
        counts = [launch.instructions for launch in launches if launch.instructions is not None]
        return sum(counts) if counts else None

    def wants(self, call: LaunchCall) -> Request | None:
        return self._request if threading.get_ident() == self._thread else None

    def take(self, launch: Launch) -> None:
        self._launches.append(launch)

    def failed(self, reason: str) -> None:
        self._describe(unavailable=reason)

    def close(self) -> None:
        if self._session is not None:
            self._session.remove(self)
            self._session.release()

    def _attach(self) -> session.Session:
        if self._session is None:
            if self._context is None:
                raise ProbeUnavailable("this GPU is simulated; use a real one")
            found = session.the_session()
            counting = bool(self._metrics & COUNTED)
            found.hold(self._context if counting or self._always.period else None, counting)
            self._session = found
            self._describe(share=self._share)
        return self._session

    def _choose(self, codelet: str) -> Request | None:
        asked = self._always.metrics | (self._live.metrics if self._live else frozenset())
        if asked != self._metrics or len(self._tasks) > _MAX_CODELETS:
            self._metrics = asked
            self._tasks.clear()  # so that a new request takes effect at once
            self._alternation.clear()
        period = self._always.period
        if not (asked or period) or not self._account.enabled:
            return None
        number = self._tasks[codelet]
        self._tasks[codelet] += 1
        uses_both_probes = bool(period and asked & COUNTED)
        due = math.floor(number * self._share) > math.floor((number - 1) * self._share)
        if not (due or (uses_both_probes and number == 1)):
            return None
        counting, period = self._alternation.choose(codelet, bool(asked & COUNTED), period)
        return self._always._replace(metrics=asked if counting else asked - COUNTED, period=period)

    def _record(self, task: int, instrumented: bool, launch: Launch) -> None:
        if self._live is not None:
            self._live.publish(launch)
        if self._trace_writer is not None:
            for file, number, text in self._excerpts.add(launch):
                self._trace_writer.add(SourceLineEvent(file, number, text))
            self._trace_writer.add(LaunchEvent(task, instrumented, launch))

    def _describe(self, **details: object) -> None:
        if self._trace_writer is not None:
            self._trace_writer.describe_probe("kernels", self._node, details)
