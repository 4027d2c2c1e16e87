"""Random programs on every scheduler, CPU workers and two fake GPUs with little memory.

The oracle makes the same calls in order on plain numbers. Each array is a column of blocks,
each of which holds one number throughout, or is poisoned.
"""

import contextlib
from concurrent.futures import CancelledError
from types import NoneType

import numpy as np
import pytest
from fake_device import FakeDevice, runtime_on
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from kernels import add, copy, fill
from support import fail

import stardial as sd

ARRAYS, BLOCKS = 3, 2
POISON = None
arrays, blocks = st.integers(0, ARRAYS - 1), st.integers(0, BLOCKS - 1)
variants = st.fixed_dictionaries(
    {"where": st.sampled_from(["cpu", "cuda", "any"]), "priority": st.integers(-1, 1)}
)
failing = sd.codelet(sd.RW)(fail).cuda(fail)


class Program(RuleBasedStateMachine):
    def __init__(self, sched, block):
        super().__init__()
        room = 2 * BLOCKS * 8 * block
        self.devices = [FakeDevice(capacity=room, seed=seed) for seed in range(2)]
        self.rt = runtime_on(self.devices, ncpu=2, sched=sched)
        self.hosts = [np.zeros((BLOCKS, block)) for _ in range(ARRAYS)]
        self.handles = [self.rt.register(host) for host in self.hosts]
        self.parts = [None] * ARRAYS
        self.model = [[0] * BLOCKS for _ in range(ARRAYS)]
        self.outcomes, self.window_ends, self.counted = [], {}, 0

    def target(self, n, block):
        """A handle, and the blocks that it covers."""
        if self.parts[n] is None:
            return self.handles[n], range(BLOCKS)
        return self.parts[n][block], [block]

    def write(self, n, covered, values):
        values = [POISON] * len(covered) if POISON in values else values
        for block, value in zip(covered, values, strict=True):
            self.model[n][block] = value

    def read(self, n, covered):
        return [self.model[n][block] for block in covered]

    def expect(self, task, inputs, error=NoneType):
        self.outcomes.append((task, sd.DependencyError if POISON in inputs else error))

    @rule(n=arrays, block=blocks, variant=variants, times=st.integers(1, 6))
    def add(self, n, block, variant, times):
        handle, covered = self.target(n, block)
        for _ in range(times):
            old = self.read(n, covered)
            self.expect(self.rt.submit(add.options(**variant), handle, 1), old)
            self.write(n, covered, [POISON if v is POISON else v + 1 for v in old])

    @rule(n=arrays, block=blocks, variant=variants, value=st.integers(0, 99))
    def fill(self, n, block, variant, value):
        handle, covered = self.target(n, block)
        self.expect(self.rt.submit(fill.options(**variant), handle, value), [])
        self.write(n, covered, [value] * len(covered))

    @rule(n=arrays, m=arrays, block=blocks, variant=variants)
    def copy(self, n, m, block, variant):
        (source, read), (target, written) = self.target(n, block), self.target(m, block)
        if n != m and len(read) == len(written):
            self.expect(self.rt.submit(copy.options(**variant), source, target), self.read(n, read))
            self.write(m, written, self.read(n, read))

    @rule(n=arrays, block=blocks, variant=variants, cancel=st.booleans())
    def fail_or_cancel(self, n, block, variant, cancel):
        handle, covered = self.target(n, block)
        task = self.rt.submit(failing.options(**variant), handle)
        if cancel and task.cancel():
            self.expect(task, [], CancelledError)
        else:
            self.expect(task, self.read(n, covered), ValueError)
        self.write(n, covered, [POISON])

    @rule(n=arrays, block=blocks, mode=st.sampled_from([sd.R, sd.RW, sd.W]))
    def acquire(self, n, block, mode):
        handle, covered = self.target(n, block)
        old = self.read(n, covered)
        poisoned = POISON in old and mode != sd.W
        with pytest.raises(sd.DependencyError) if poisoned else contextlib.nullcontext():  # noqa: SIM117
            with handle.acquire(mode) as host:
                assert mode == sd.W or (old == host.T).all()
                if mode != sd.R:
                    host[...] = 7
                    self.write(n, covered, [7] * len(covered))

    @rule(n=arrays)
    def partition_or_unpartition(self, n):
        if self.parts[n] is None:
            self.parts[n] = self.handles[n].partition(BLOCKS).ravel()
        else:
            self.handles[n].unpartition()
            self.parts[n] = None
            self.write(n, range(BLOCKS), self.model[n])

    @rule(n=arrays)
    def register_again(self, n):
        if self.parts[n] is None and POISON not in self.model[n]:
            self.handles[n].unregister()
            assert (self.model[n] == self.hosts[n].T).all()
            self.handles[n] = self.rt.register(self.hosts[n])

    @rule(enabled=st.booleans())
    def toggle(self, enabled):
        self.rt.profiler.status_set(enabled)
        if enabled:
            self.window_ends.clear()

    @rule(worker=st.integers(0, 3))
    def read_an_account(self, worker):
        info = self.rt.profiler.worker_get_info(worker)
        assert min(info.states.values()).ns >= 0
        assert sum(info.states.values()) == info.total_time
        assert info.provisional_time <= info.executing_time
        assert self.window_ends.get(worker, info.start_time) == info.start_time
        self.window_ends[worker] = info.start_time + info.total_time

    def teardown(self):
        outcomes = [
            CancelledError if task.cancelled() else type(task.exception())
            for task, _ in self.outcomes
        ]
        self.rt.shutdown()
        assert outcomes == [expected for _, expected in self.outcomes]
        for host, model in zip(self.hosts, self.model, strict=True):
            assert all(
                value is POISON or (row == value).all()
                for row, value in zip(host, model, strict=True)
            )
        ran = sum(outcome in (NoneType, ValueError) for outcome in outcomes)
        assert sum(account.totals().tasks for account in self.rt._books.workers) == ran
        assert [(d.allocated, len(d.adopted), d.peak <= d.capacity) for d in self.devices] == [
            (0, 0, True)
        ] * 2


@pytest.mark.parametrize(
    ("sched", "block"),
    [("eager", 64), ("prio", 64), ("lws", 64), ("dmda", 64), ("dmda", 1 << 18)],  # that moves early
)
def test_a_program_does_what_its_calls_would_in_order(sched, block):
    examples = settings().max_examples // (4 if block == 64 else 12)
    run_state_machine_as_test(
        lambda: Program(sched, block), settings=settings(max_examples=examples)
    )
