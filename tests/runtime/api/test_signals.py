"""Delivers a signal at every point where Python can, in every call that a program makes."""

import _thread
import contextlib
import dis
import functools
import gc
import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from kernels import add, add_in_turn, add_up, axpy, cpu, fill, gpu
from native_bodies import native
from support import PATIENCE, ROOT, Gate, eventually, fail, occupy, python, total

import stardial as sd
from stardial._core import graph
from stardial.profiling._recording import process


class Rearm:
    """Raises the next signal when it is freed.

    That happens in C, after the handler that returns it, so the signal arrives at the next point.
    """

    __del__ = staticmethod(functools.partial(_thread.interrupt_main, signal.SIGUSR1))


def interrupt_at(place, handler, call):
    """Make the call, and run the handler at that point in it. Returns False if it ends first."""
    left = place

    def step(number, frame):
        nonlocal left
        if is_foreign(frame):
            return Rearm() if left > 0 else None
        left -= 1
        if left == 0:
            handler()
        return Rearm() if left > 0 else None

    previous = signal.signal(signal.SIGUSR1, step)
    gc.disable()  # other libraries' hooks and finalisers would swallow the exception
    try:
        with contextlib.suppress(KeyboardInterrupt):
            Rearm()
            try:
                call()
            finally:
                reached, left = left <= 0, -1
    finally:
        gc.enable()
        signal.signal(signal.SIGUSR1, previous)
    return reached


def is_foreign(frame):
    """Return whether the frame is inside Python's own locks, futures or logging.

    Those do not survive a signal, and the fake device uses them. The fake CUPTI stands for C code.
    """
    foreign = "threading", "concurrent.futures._base", "logging", "_weakrefset", "fake_cupti"
    while frame.f_code.co_name != "interrupt_at":
        if frame.f_globals["__name__"] in foreign:
            return True
        frame = frame.f_back
    return False


def ctrl_c():
    raise KeyboardInterrupt


@sd.codelet(sd.RW)
@native
def add_natively(x, amount):
    x += amount


class Fifo(sd.Scheduler):
    def __init__(self):
        self.tasks = []

    def push(self, task):
        self.tasks.append(task)

    def pop(self, worker):
        for task in self.tasks:
            if worker in task.workers:
                self.tasks.remove(task)
                return task
        return None


class Scenario:
    """Starts with `x` equal to 1 and only on the GPU.

    Each action yields the call to interrupt, and returns the values that `x` may have afterwards.
    """

    def __init__(self, rt):
        self.rt, self.host = rt, np.zeros((2, 4))
        self.x, self.other = rt.register(self.host), rt.register(np.zeros((1, 1)))
        for handle in (self.x, self.other):
            rt.submit(gpu(add), handle, 1).result()

    def submit_a_ready_task(self):
        yield lambda: self.rt.submit(add.options(priority=1), self.x, 1)
        return {1, 2}

    def submit_a_blocked_task(self):
        gate = occupy(self.rt, self.x, mode=sd.R)
        amount = self.rt.submit(lambda _: 1, self.rt.submit(sd.codelet(sd.RW)(np.sum), self.x))
        yield lambda: self.rt.submit(add, self.x, amount)
        gate.open()
        return {1, 2}

    def submit_a_task_whose_input_failed(self):
        failed = self.rt.submit(fail)
        failed.exception()
        yield lambda: self.rt.submit(print, failed)
        with contextlib.suppress(sd.DependencyError):
            self.rt.wait_all()
        return {1}

    def submit_on_a_first_slice(self):
        self.rt.submit(gpu(add_up), self.x, 1)
        yield lambda: self.rt.submit(cpu(add), self.x[:, :], 1)
        return {2, 3}

    def submit_a_reduction_after_turns(self):
        self.rt.submit(add_in_turn, self.x, 1)
        yield lambda: self.rt.submit(add_up, self.x, 1)
        return {2, 3}

    def submit_a_turn_behind_another(self):
        whole = self.x[:, :]
        gate = occupy(self.rt, whole, mode=sd.COMMUTE)
        yield lambda: self.rt.submit(add_in_turn, whole, 1)
        gate.open()
        return {1, 2}

    def submit_on_a_result(self):
        ones = self.rt.submit(np.ones, (2, 4))
        ones.exception()
        yield lambda: self.rt.submit(axpy, ones, self.x, 1)
        self.rt.submit(axpy, ones, self.x, 1)
        return {2, 3}

    def _graph(self, is_native):
        with self.rt.capture() as graph:
            self.rt.submit(add_natively if is_native else add_up, self.x, 1)
        return graph

    def replay(self, is_native=False):
        graph = self._graph(is_native)
        self.rt.submit(add_in_turn, self.x, 0), self.rt.wait_all()
        yield lambda: graph.replay(2)
        return {1, 3}

    def replay_natively(self):
        return self.replay(is_native=True)

    def acquire_with_replays_behind(self):
        graphs, block = [self._graph(each) for each in (True, False)], self.x.acquire(sd.RW)
        block.__enter__()
        replays = [graph.replay(2) for graph in graphs]
        yield functools.partial(block.__exit__, None, None, None)
        del block
        if self.rt._graph.held:
            gc.collect(1)
        assert [replay.result(PATIENCE) for replay in replays] == [None, None]
        return {5}

    def cancel_a_replay(self, is_native=False):
        replay = self._graph(is_native).replay(10**15)
        yield replay.cancel
        assert replay.cancel()
        self.rt.submit(fill, self.x, 1)
        return {1}

    def cancel_a_native_replay(self):
        return self.cancel_a_replay(is_native=True)

    def capture(self):
        yield lambda: self._graph(False).replay(0)
        if self.rt._capturing:  # it was interrupted before its exit could begin
            gc.collect(1)
        self.rt.submit(add, self.x, 1)
        return {2}

    def get_a_reduction(self):
        self.rt.submit(cpu(add_up), self.x, 1)
        yield self.x.get
        return {2}

    def get_a_slice(self):
        yield self.x[1:, 1:3].get
        return {1}

    def release_memory(self):
        self.rt.submit(gpu(add), self.rt.register(np.zeros((1, 1))), 1).result()
        yield self.rt.release_memory
        return {1}

    def submit_to_an_executor(self):
        executor = self.rt.executor()
        yield lambda: executor.submit(add, self.x, 1)
        executor.shutdown()
        return {1, 2}

    def get(self):
        yield self.x.get
        return {1}

    def acquire_with_tasks_behind(self):
        block = self.x.acquire(sd.RW)
        block.__enter__()
        reads = [self.rt.submit(total, self.x) for _ in range(2)]
        self.x.partition(2), self.x.unpartition()
        self.rt.submit(add, self.x, 1)
        yield functools.partial(block.__exit__, None, None, None)
        del block  # if it was interrupted before it could begin, this ends it
        gc.collect(1)
        assert [read.result(PATIENCE) for read in reads] == [8, 8]
        return {2}

    def acquire_to_overwrite(self):
        def overwrite():
            with self.x.acquire(sd.W) as host:
                host[...] = 5

        yield overwrite
        return {1, 5}

    def cancel(self):
        gates, called = [occupy(self.rt) for _ in range(2)], []
        first = self.rt.submit(int)
        tasks = [first, *[self.rt.submit(abs, first) for _ in range(2)]]
        for task in tasks:
            task.add_done_callback(bool)
            task.add_done_callback(called.append)
        yield first.cancel
        for gate in gates:
            gate.open()
        with contextlib.suppress(sd.DependencyError):
            self.rt.wait_all()
        with contextlib.suppress(CancelledError):
            first.result(0)
        assert {task.exception(0) is None for task in tasks[1:]} == {not first.cancelled()}
        assert len(called) == len(set(called)) >= 2  # the signal may have come in one
        return {1}

    def partition(self):
        yield lambda: self.x.partition(2)
        with contextlib.suppress(sd.StardialError):
            self.x.unpartition()
        return {1}

    def unpartition(self):
        parts = self.x.partition(2).ravel()
        for part in (parts[0].partition(1)[0, 0], parts[1]):
            self.rt.submit(cpu(add), part, 1).result()
        yield self.x.unpartition
        with contextlib.suppress(sd.StardialError):
            self.x.unpartition()
        return {2}

    def unregister(self):
        yield self.x.unregister
        with contextlib.suppress(sd.StardialError):
            self.x.unregister()
        self.x = self.rt.register(self.host)
        return {1}

    def register(self):
        self.x.unregister()
        yield lambda: self.rt.register(self.host)
        self.x = self.rt.register(self.host)
        return {1}

    def register_in_another_runtime(self):
        with sd.Runtime(ncpu=1, ncuda=0) as other:
            self.x = None
            yield lambda: other.register(self.host[:, ::2])
            self.x = self.rt.register(self.host)
        return {1}

    def read_the_accounts(self):
        profiler, gate = self.rt.profiler, Gate()
        self.rt.submit(sd.codelet(where="cuda")(lambda: sd.current_stream().enqueue(gate)))
        gate.await_entry()
        yield lambda: (profiler.worker_get_info(2), profiler.status_set(True))
        for _ in range(2):
            info = profiler.worker_get_info(2)
            assert sum(info.states.values()) == info.total_time
            gate.open()
        return {1}


ACTIONS = [name for name in vars(Scenario) if not name.startswith("_")]


def interrupt_everywhere(rt, act, handler):
    """Repeat an action with a signal at each point in turn, and return the number of points."""
    place, reached = 0, True
    while reached:
        scenario, place = Scenario(rt), place + 1
        steps = getattr(scenario, act)()
        reached = interrupt_at(place, functools.partial(handler, scenario), next(steps))
        with pytest.raises(StopIteration) as end:
            next(steps)
        rt.submit(gpu(add), scenario.x, 10).result(PATIENCE)
        scenario.x.unregister()
        assert {value - 10 for value in scenario.host.flat} in [{v} for v in end.value.value], place
        rt.wait_all()
    return place


@pytest.mark.parametrize("act", ACTIONS)
@pytest.mark.parametrize("sched", ["prio", "dmda"])
def test_ctrl_c_anywhere_leaves_a_call_made_or_not_made(act, sched, tmp_path):
    device = FakeDevice()
    with runtime_on([device], ncpu=2, sched=sched, trace=tmp_path / "run.stardial") as rt:
        assert interrupt_everywhere(rt, act, lambda scenario: ctrl_c()) > 3
    assert (device.allocated, device.adopted) == (0, set())
    assert sd.profiling.load(tmp_path / "run.stardial").report()["task_count"]


def loops_that_escape_their_handlers(code):
    """Yield the functions with a loop that profiling/_base/interrupts.py warns of."""
    table = dis.Bytecode(code).exception_entries
    instructions = {i.offset: i for i in dis.get_instructions(code)}

    def is_guarded(offset):
        target = next((entry.target for entry in table if entry.start <= offset < entry.end), None)
        return target and (instructions[target].opname == "PUSH_EXC_INFO" or is_guarded(target))

    for i in filter(lambda i: i.positions.lineno, instructions.values()):
        if i.opname == "JUMP_BACKWARD" and is_guarded(i.argval) and not is_guarded(i.offset):
            yield code.co_qualname
    for inner in filter(lambda constant: type(constant) is type(code), code.co_consts):
        yield from loops_that_escape_their_handlers(inner)


def test_no_signal_can_skip_a_with_or_a_finally():
    on_own_threads = {
        "DeviceAccount.confirm", "Lease.begin", "Dispatcher.take", "Poller._serve",
        "PreemptionMonitor._note", "Sentinel.gaps", "Maintenance._serve",
        "requested_metrics", "fetch", "DeviceMemory.use", "DeviceMemory._evict_one",
        "DeviceMemory._prefetch", "_JaxBody.__call__", "LoopReplay._depart", "Dispatcher.finish",
    }  # fmt: skip
    holding_no_lock = {
        "CpuCounter.__init__", "Session._end", "Spinner.calibrate", "Spinner.running", "_checked",
        "_idle", "_kernels", "log_intervals", "merge", "processor", "cpu_time", "supervise",
        "_input_rewinder", "_copy", "_fullest", "load_contents", "drop_oldest", "live_writers",
        "Neighbours.present", "end", "_read_launches", "TraceFile._blocks",
    }  # fmt: skip
    found = {
        name
        for folder in ("runtime", "workers", "profiling")
        for path in (ROOT / folder).rglob("*.py")
        for name in loops_that_escape_their_handlers(compile(path.read_text(), path, "exec"))
    }
    assert found - on_own_threads - holding_no_lock == set()


@pytest.mark.gpu
@pytest.mark.parametrize("act", ["get", "unregister", "register"])
def test_ctrl_c_anywhere_with_a_real_gpu(act):
    with sd.Runtime(ncpu=2, ncuda=1, profiling=True) as rt:
        assert interrupt_everywhere(rt, act, lambda scenario: ctrl_c()) > 3


@pytest.mark.gpu
@pytest.mark.parametrize("pinned", [False, True])
def test_after_ctrl_c_anywhere_in_a_large_download_nothing_more_is_written(pinned):
    size = 3 << 19  # three pieces, for three threads
    host = np.zeros((3, size // 3)) if pinned else np.frombuffer(bytearray(8 * size)).reshape(3, -1)
    with sd.Runtime(ncpu=1, ncuda=1, profiling=True) as rt:
        x, place, reached = rt.register(host), 0, True
        while reached:
            place += 1
            rt.submit(gpu(add), x, 1).result(PATIENCE)
            reached = interrupt_at(place, ctrl_c, x.get)
            with x.acquire(sd.RW if place % 2 else sd.W) as now:
                assert place % 2 == 0 or (now == place).all()
                now[...] = -1
            with x.acquire() as now:
                assert (now == -1).all()
                now[...] = place
    assert place > 3


@pytest.mark.parametrize("sched", ["lws", Fifo])
def test_ctrl_c_anywhere_in_the_other_schedulers(sched):
    for place in itertools.count(1):
        with runtime_on([FakeDevice()], ncpu=1, sched=sched() if callable(sched) else sched) as rt:
            x = Scenario(rt).x
            reached = interrupt_at(place, ctrl_c, functools.partial(rt.submit, add, x, 1))
            rt.submit(add, x, 10).result(PATIENCE)
            assert x.get()[0, 0] in ((11, 12) if reached else (12,))
        if not reached:
            break


@pytest.mark.parametrize("act", ACTIONS)
def test_a_handler_that_calls_the_runtime_is_served_or_refused(act):
    outcomes = set()

    def checkpoint(scenario):
        try:
            assert (scenario.other.get() == 1).all()
            rt.submit(int)
            rt.profiler.worker_summary()
        except sd.DeadlockError:
            outcomes.add("refused")
        else:
            outcomes.add("served")

    with runtime_on([FakeDevice()], ncpu=2) as rt:
        interrupt_everywhere(rt, act, checkpoint)
    is_compiled = not graph.__file__.endswith(".py")  # such code has no place for a handler
    assert outcomes == {"served", "refused"} or (is_compiled and outcomes == {"served"})


def test_ctrl_c_anywhere_in_shutdown_loses_nothing():
    for place in itertools.count(1):
        scenario = Scenario(rt := runtime_on([FakeDevice()], ncpu=1, sched="prio"))
        reached = interrupt_at(place, ctrl_c, rt.shutdown)
        rt.shutdown()
        assert (scenario.host == 1).all()
        if not reached:
            break


@pytest.mark.parametrize("call", ["profiling_info", "shutdown"])
def test_ctrl_c_anywhere_loses_no_kernel_time_and_leaves_no_probe_running(call, cupti, nvml):
    cupti.started = True
    launch = sd.codelet(where="cuda")(lambda: cupti.launch(duration=700))
    options = {"ncpu": 0, "clock": time.monotonic_ns, "preemption": "off", "probes": "pcie"}
    before = set(threading.enumerate())
    for place in itertools.count(1):
        rt = runtime_on([FakeDevice()], **options)
        (task := rt.submit(launch)).result(PATIENCE)
        read = functools.partial(getattr, task, "profiling_info")
        reached = interrupt_at(place, ctrl_c, rt.shutdown if call == "shutdown" else read)
        rt.shutdown()
        assert read().kernel_time.ns == 700, place
        assert (cupti.subscriber, cupti.kinds) == (None, set()), place
        assert not [t for t in set(threading.enumerate()) - before if "stardial" in t.name], place
        if not reached:
            break


def test_ctrl_c_anywhere_at_the_end_of_a_recording_loses_no_kernel(cupti, nvml, tmp_path):
    cupti.started = True
    for place in itertools.count(1):
        share = process.Share(tmp_path / str(place))
        cupti.launch()
        reached = interrupt_at(place, ctrl_c, share.release)
        share.release()
        (recorded,) = sd.profiling.load(tmp_path / str(place))._contents.processes
        assert list(recorded.kernel_names.values()) == ["kernel"], place
        assert (len(recorded.operations), cupti.subscriber, cupti.kinds) == (1, None, set()), place
        if not reached:
            break


def once_waiting(rt, number):
    def send():
        eventually(lambda: rt._engine.waits._waiting)
        os.kill(os.getpid(), number)

    threading.Thread(target=send).start()


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


WAITS = {
    "result": lambda rt, x: rt.submit(total, x).result(),
    "future": lambda rt, x: rt.executor().submit(total, x).result(),
    "as_completed": lambda rt, x: list(sd.as_completed([rt.submit(total, x)])),
    "wait_all": lambda rt, x: rt.wait_all(),
    "shutdown": lambda rt, x: rt.shutdown(),
    "get": lambda rt, x: x.get(),
    "unregister": lambda rt, x: x.unregister(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_ctrl_c_interrupts_a_wait_and_leaves_the_runtime_usable(rt, wait):
    x = rt.register(np.zeros(1))
    gate = occupy(rt, x)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        once_waiting(rt, signal.SIGINT)
        wait(rt, x)
    gate.open()
    assert rt.submit(total, x).result() == 0


def test_ctrl_c_interrupts_a_producer_that_is_held_back():
    with sd.Runtime(ncpu=1, ncuda=0, limit_max_submitted_tasks=1) as rt:
        gate = occupy(rt)
        # The signal goes to the timer's thread, so it interrupts no system call of this one.
        timer = threading.Timer(0.02, signal.raise_signal, (signal.SIGINT,))
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            rt.submit(fail)
        gate.open()
        assert rt.submit(abs, -1).result() == 1


def test_a_handler_may_wait_or_shut_down_while_the_program_waits(rt):
    gate, seen = occupy(rt), []

    def checkpoint(*_):
        seen.append(rt.submit(threading.Event().wait, 0.03).result())
        once_waiting(rt, signal.SIGTERM)

    def end(*_):
        gate.open()
        rt.shutdown()

    with handling(signal.SIGUSR1, checkpoint), handling(signal.SIGTERM, end):
        once_waiting(rt, signal.SIGUSR1)
        rt.wait_all()
    assert (seen, "shut down" in repr(rt)) == ([False], True)


def test_a_handler_that_outlasts_a_timeout_does_not_lose_it(rt):
    occupy(rt, x := rt.register(np.zeros(1)))
    with handling(signal.SIGUSR1, lambda *_: time.sleep(0.3)), pytest.raises(TimeoutError):  # noqa: PT012
        once_waiting(rt, signal.SIGUSR1)
        rt.submit(total, x).result(0.2)


def test_a_finaliser_that_runs_under_the_lock_is_refused_and_a_block_still_ends(rt, monkeypatch):
    class Owner:
        def __del__(self):
            x.unregister()

    def holds():
        with y.acquire():
            yield

    x, y, ignored = rt.register(np.zeros(1)), rt.register(np.zeros(1)), []
    monkeypatch.setattr(sys, "unraisablehook", lambda what: ignored.append(what.exc_type))
    garbage = [Owner(), holds()]
    next(garbage[1])
    with rt._graph.lock:  # as the collector may, at any allocation
        garbage.clear()
    assert ignored == [sd.DeadlockError]
    assert rt.submit(total, y).result(PATIENCE) == 0


def test_ctrl_c_that_ends_the_program_cancels_what_has_not_started():
    done = python(
        "-c",
        "import stardial as sd, threading\n"
        "rt, go = sd.Runtime(ncpu=1, ncuda=0), threading.Event()\n"
        "rt.submit(go.wait, 5)\n"
        "rt.submit(print, 'ran').add_done_callback(lambda t: (print(t), go.set()))\n"
        "raise KeyboardInterrupt",
    )
    assert done.stdout == "<Task 'print' cancelled>\n"
