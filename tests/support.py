"""Small tools for tests that must not depend on timing."""

import contextlib
import gc
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import stardial as sd
from stardial._api import life_cycle
from stardial.profiling._format.states import SLEEPING

ROOT = Path(__file__).parent.parent
PATIENCE = 30  # seconds, reached only by a test that is failing
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}


class FakeClock:
    def __init__(self, now=1_000):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, ns):
        self.now += ns


class Gate:
    """A body, callback or kernel that reports its start, and stays until the test opens it."""

    made = []  # noqa: RUF012

    def __init__(self):
        self._entered, self._opened = threading.Event(), threading.Event()
        Gate.made.append(self)

    def __call__(self, *args):
        self._entered.set()
        assert self._opened.wait(PATIENCE)

    def await_entry(self):
        assert self._entered.wait(PATIENCE)

    def open(self):
        self._opened.set()


def occupy(rt, *handles, mode=sd.RW):
    """Keep one CPU worker, and the handles, busy until the returned gate is opened."""
    gate = Gate()
    rt.submit(sd.codelet(*[mode] * len(handles))(gate), *handles)
    gate.await_entry()
    return gate


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.0005)


def await_sleep(rt):
    """Wait until every worker's account says that it sleeps, so that a fake clock can move."""
    eventually(
        lambda: (
            all(account._state == SLEEPING for account in rt._accounts.workers)
            and all(wakeups.empty() for wakeups in rt._graph._idle_workers.wakeups)
        )
    )


def nonzero_states(info):
    return {name.removesuffix("_time"): time.ns for name, time in info.states.items() if time}


def traffic(rt, src=0, dst=1):
    """Return the bytes and the number of copies on a bus since the last call."""
    info = rt.profiler.bus_get_info(rt.profiler.bus_get_id(src, dst))
    return info.transferred_bytes, info.transfer_count


def alter(path, sql):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(sql)


def leftovers():
    """Count the threads, open files and runtimes, to detect a leak."""
    gc.collect()
    return threading.active_count(), len(os.listdir("/proc/self/fd")), len(life_cycle.running)


def python(*arguments, cwd=None, **environment):
    """Run a fresh interpreter that sees no GPU, simulated or real, unless told otherwise."""
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_ENABLE_CUDASIM"}
    env |= {"CUDA_VISIBLE_DEVICES": ""} | environment
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=100)


@sd.codelet(sd.RW)
def add(x, amount=1):
    x += amount


@sd.codelet(sd.W)
def fill(x, value):
    x[...] = value


@sd.codelet(sd.R)
def total(x):
    return x.sum()


def fail(*args):
    raise ValueError("planted")


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def ctrl_c_and_linger():
    """Interrupt the main thread from another, and give it time to do what it should not."""
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.05)
