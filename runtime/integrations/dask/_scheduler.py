"""Runs a whole Dask graph on a runtime.

Each Dask task becomes a job whose arguments are the jobs that it needs, with Dask's order as its
priority. A job's result is a list that holds the value once for each consumer. Each consumer pops
one, so the value is freed when the last of them ends. Literals need no job.
"""

import contextlib
import contextvars
import gc
import math
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dask.callbacks import local_callbacks
from dask.core import flatten
from dask.local import get_sync
from dask.order import order
from dask.task_spec import DataNode
from dask.utils import key_split

from stardial import Runtime, Task
from stardial._api import runtime as _runtime
from stardial._tasks.nodes import Job, Submission
from stardial.integrations.dask import _default_runtimes
from stardial.integrations.dask._callbacks import Callbacks
from stardial.integrations.dask._internals import convert_legacy_graph
from stardial.profiling._base.wait_queue import WaitQueue


def get(dsk: Any, keys: Any, *, num_workers: int | None = None, **options: Any) -> Any:
    """Compute a Dask graph. Use it as `x.compute(scheduler=get)`, or set it in `dask.config`.

    It uses the newest live runtime that has CPU workers. If there is none, it keeps one of its own,
    with `num_workers` of them. Dask's local callbacks work; its other options are ignored.
    """
    live = _runtime.live()
    if any(threading.get_ident() in runtime._engine.dispatcher.bits for runtime in live):
        # This is a call from inside a task. Waiting for workers could leave none to do the work.
        return get_sync(dsk, keys, callbacks=options.get("callbacks"))

    graph = convert_legacy_graph(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
    wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
    theirs = [
        runtime
        for runtime in live
        if runtime._accounts.cpus and not _default_runtimes.is_own(runtime)
    ]
    with contextlib.ExitStack() as stack:
        runtime = (
            theirs[-1] if theirs else stack.enter_context(_default_runtimes.runtime(num_workers))
        )
        run = _Run(runtime)
        if active := stack.enter_context(local_callbacks(options.get("callbacks"))):
            callbacks = stack.enter_context(Callbacks(active, graph, wanted))
            graph, run.callbacks = callbacks.graph, callbacks
        return _nested(keys, run.results(graph, wanted))


def _nested(keys: Any, results: dict[Any, Any]) -> Any:
    """Return the results of a key or of nested lists of keys, with a tuple for each list."""
    return tuple(_nested(key, results) for key in keys) if isinstance(keys, list) else results[keys]


class _Run:
    def __init__(self, runtime: Runtime) -> None:
        self.callbacks: Callbacks | None = None
        self._engine = runtime._engine
        self._cpus = (1 << len(runtime._accounts.cpus)) - 1
        self._context = contextvars.copy_context()
        self._numbers: set[int] = set()
        self._errors: list[BaseException] = []
        self._wait_queue = WaitQueue()

    def results(self, graph: Mapping[Any, Any], wanted: set[Any]) -> dict[Any, Any]:
        consumers = _count_consumers(graph, wanted)
        try:
            with _without_collecting():
                sources = self._submit(graph, consumers)
            self._await(sources)
        except BaseException:
            self._abandon()
            raise
        return {key: s.result.pop() if type(s) is Job else s() for key, s in sources.items()}

    def _await(self, sources: dict[Any, Any]) -> None:
        """Wait for the jobs, last first, so that this thread seldom wakes and takes the GIL."""
        waits = self._engine.waits
        for job in reversed(sources.values()):
            if type(job) is not Job:
                continue
            if not job.done and waits.subscribe(job, self._wait_queue):
                waits.block(self._wait_queue, (job,), math.inf, "a Dask graph")
            if self._errors:
                raise self._errors[0]
            if job.failure is not None:
                raise job.failure.cause

    def _execute(self, key: Any, node: Any, consumers: int, *inputs: list[Any]) -> list[Any]:
        try:
            needed = dict(zip(node.dependencies, map(list.pop, inputs), strict=True))
            if self.callbacks is None:
                return [self._context.copy().run(node, needed)] * consumers
            return [self._context.copy().run(self.callbacks.around, key, node, needed)] * consumers
        except BaseException as error:
            self._errors.append(error)
            self._wait_queue.put(None)
            raise

    def _submit(self, graph: Mapping[Any, Any], consumers: dict[Any, int]) -> dict[Any, Any]:
        """Submit the graph, and return the job or the literal behind each wanted key."""
        ranks, execute, submit = order(graph), self._execute, self._engine.graph.submit
        sources: dict[Any, Any] = {}
        inputs: list[tuple[int | str, Job]]
        for key, node in _in_order(graph, consumers, ranks):
            if self._errors:
                raise self._errors[0]
            args, inputs = [key, node, consumers[key]], []
            for needed in node.dependencies:
                left = consumers[needed] = consumers[needed] - 1
                source = sources[needed] if left else sources.pop(needed)
                if type(source) is Job:
                    inputs.append((len(args), source))
                    args.append(None)
                else:
                    args.append([source()])
            if isinstance(node, DataNode):
                sources[key] = node
            else:
                name = key_split(key[0] if type(key) is tuple and key else key)  # it is cached
                # Tasks that consume results go before those that only produce, or results pile up.
                priority = (len(ranks) if inputs else 0) - ranks[key]
                submission = Submission(name, execute, args, {}, self._cpus, None, 2 * priority)
                job = sources[key] = Job(submission)
                job.inputs = inputs or None
                submit(job)
                self._numbers.add(job.number)
        return sources

    def _abandon(self) -> None:
        """Cancel the rest of the graph, and retrieve its errors so that `wait_all` raises none."""
        graph, dispatcher, _ = self._engine

        def mine(nodes: Iterable[object]) -> list[Job]:
            return [node for node in nodes if type(node) is Job and node.number in self._numbers]

        with graph.lock:
            unfinished = mine(graph.active)
        dispatcher.cancel(unfinished)
        with graph.lock:
            failed = mine(graph.failures)
        for job in {*unfinished, *failed}:
            if not job.cancelled:
                Task[Any](self._engine, job).add_done_callback(Task.exception)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Pause the garbage collector while a graph is ordered and submitted.

    Those steps create many objects but no reference cycle, and it would take a third of their time.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _count_consumers(graph: Mapping[Any, Any], wanted: set[Any]) -> dict[Any, int]:
    """Return the number of consumers of each needed key. The caller counts as one."""
    if missing := wanted - graph.keys():
        raise KeyError(missing.pop())
    consumers, stack = dict.fromkeys(wanted, 1), list(wanted)
    while stack:
        key = stack.pop()
        for needed in graph[key].dependencies:
            if needed in consumers:
                consumers[needed] += 1
            elif needed in graph:
                consumers[needed] = 1
                stack.append(needed)
            else:
                raise ValueError(f"Missing dependency {needed!r} of the task {key!r}")
    return consumers


def _in_order(graph: Mapping[Any, Any], keys: Iterable[Any], ranks: Any) -> Iterator[Any]:
    """Yield the tasks in Dask's order, changed where needed to put each after its dependencies."""
    done: set[Any] = set()
    stack = sorted(keys, key=ranks.__getitem__, reverse=True)
    while stack:
        if (key := stack.pop()) not in done:
            node = graph[key]
            if done.issuperset(node.dependencies):
                done.add(key)
                yield key, node
            else:
                stack += [key, *node.dependencies - done]
