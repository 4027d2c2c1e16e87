"""`stardial preemption` and `PreemptionMonitor`, on a spinner that plays back a script."""

import os
import re
import signal
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import ctrl_c_and_linger, eventually

from stardial._cli import main, probes
from stardial.profiling import PreemptionMonitor
from stardial.profiling._base.clock import Pair
from stardial.profiling._probes.preemption import interval_log

US = 1000
GPU_EPOCH = 1_798_210_001_219_150_387


class ScriptedSpinner:
    """`script` has (ring, start, end, last), in microseconds from the calibration."""

    started = True

    def __init__(self):
        self.script, self.limit, self.zero, self.on_poll = [], None, None, lambda: None

    def make(self, device, clock):
        self.clock = clock
        return self

    def calibrate(self):
        now = self.clock()
        self.zero = self.zero or now
        return Pair(GPU_EPOCH + now - self.zero, now, 1500)

    def pair(self, timeout):
        return self.calibrate()

    def launch(self, threshold, intervals=None, **options):
        self.threshold, self.limit = threshold, intervals

    def running(self):
        self.on_poll()
        return self.limit > 0

    def take(self):
        while self.script and self.limit != 0:
            ring, start, end, last = self.script.pop(0)
            self.limit = self.limit and self.limit - 1
            yield Slice(ring, GPU_EPOCH + start * US, GPU_EPOCH + end * US, last)

    def stop(self):
        pass

    close = stop


class Slice(tuple):
    def __new__(cls, *values):
        return super().__new__(cls, values)

    start, end = property(lambda self: self[1]), property(lambda self: self[2])


@pytest.fixture
def spinner(nvml, monkeypatch):
    fake = ScriptedSpinner()
    module = SimpleNamespace(Spinner=fake.make, UNLIMITED=1 << 62)
    monkeypatch.setitem(sys.modules, "stardial.profiling._probes.preemption.spinner", module)
    monkeypatch.setattr(interval_log, "_MIN_SKEW_SPAN", 0)
    return fake


def slices(count):
    return [(0, 5000 * n, 5000 * n + 2000, False) for n in range(count)]


@pytest.mark.parametrize("flags", [[], ["-r"], ["--raw", "--threshold", "7.5"]])
def test_stdout_has_exactly_the_rows(spinner, capsys, flags):
    spinner.script = slices(9)
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    assert main(["preemption", "3", *flags]) == 0
    out, err = capsys.readouterr()
    assert before < spinner.zero < time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
    zero = GPU_EPOCH if flags else spinner.zero
    assert out == "".join(f"{zero + a * US}, {zero + b * US}\n" for _, a, b, _ in slices(3))
    assert spinner.threshold == (7500 if len(flags) > 1 else 2000)
    for line in ("Share of the GPU:      50.0%", "2, median 3.00 ms"):
        assert line in err
    assert all(line.startswith(f"({os.getpid()}) ") for line in err.splitlines())


@pytest.mark.parametrize(("flags", "shared_lines"), [([], 8), (["--raw"], 5)])
def test_stderr_begins_with_the_lines_of_bakitas_logger(spinner, capsys, flags, shared_lines):
    spinner.script = slices(3)
    assert main(["preemption", "3", *flags]) == 0
    lines = [line.split(" ", 1)[1] for line in capsys.readouterr().err.splitlines()]
    expected = [
        r"Started monitoring execution for 3 intervals\.\.\.",
        r"Total monitor runtime: \d+ ms",
        r"CPU logging start:     \d+ ns",
        r"CPU logging end:       \d+ ns",
        r"CPU copy out end:      \d+ ns",
        r"Aprox launch overhead: -?\d+ ns",
        r"CPU clock - GPU clock: -?\d+ tick gap",
        r"After 1 second, the GPU clock is 0 us ahead \(1\.000000000x d2h\)",
    ]
    matches = [bool(re.fullmatch(*pair)) for pair in zip(expected, lines, strict=False)]
    assert matches == [True] * shared_lines + [False] * (8 - shared_lines)


def test_a_slow_gpu_clock_is_behind_and_needs_a_scale_above_one():
    pairs = [Pair(0, 0, 1), Pair(10**9 - 60_000, 10**9, 1)]
    log = interval_log.IntervalLog(np.array([[0, 5]]), pairs, 0, 9)
    lines = list(probes._statistics(log, log.on_host(), 1, raw=False))
    assert "After 1 second, the GPU clock is 60 us behind (1.000060004x d2h)" in lines


@pytest.mark.parametrize(("how", "status"), [("Timed out", 0), ("Interrupted", 130)])
def test_a_log_that_is_cut_short_prints_what_it_has(spinner, capsys, how, status):
    spinner.script = slices(2)
    if status:
        spinner.on_poll = lambda: signal.raise_signal(signal.SIGINT)
    assert main(["preemption", str(10**18), "--timeout", "99" if status else "0"]) == status
    out, err = capsys.readouterr()
    assert (out.count("\n"), f"{how} after 2 of" in err) == (2, True)


@pytest.mark.parametrize("count", [[], ["0"], ["-3"], ["2.5"], ["12abc"], [""], ["3", "4"]])
def test_a_bad_count_gets_the_usage_line(count, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["preemption", *count])
    out, err = capsys.readouterr()
    assert (exit.value.code, out, err[:15]) == (2, "", "usage: stardial")


def test_times_follow_the_drift_between_pairs():
    pairs = [(0, 50), (10**9, 10**9 + 50 - 60_000), (3 * 10**9, 3 * 10**9 + 50 - 60_000)]
    raw = GPU_EPOCH + np.array([[1, 10**9 // 2], [2 * 10**9, 3 * 10**9]])
    log = interval_log.IntervalLog(raw, [Pair(GPU_EPOCH + a, b, 1500) for a, b in pairs], 0, 0)
    assert log.on_host().tolist() == [[51, 499_970_050], [1_999_940_050, 2_999_940_050]]
    assert log.skew() == pytest.approx((20, 1), rel=1e-4)


def test_the_monitor_joins_its_launches_and_tells_a_gap_from_unwatched_time(spinner):
    with PreemptionMonitor() as monitor:
        monitor._began = monitor._covered_until = spinner.zero
        eventually(lambda: monitor.total_time.ns > 9000 * US)
        spinner.script = [
            *[(1, 0, 1000, False), (1, 3000, 3010, True)],  # two launches see one gap
            *[(0, 990, 1002, False), (0, 2998, 4000, True)],
            *[(1, 6000, 6500, False), (1, 7000, 8000, True)],  # after a time with no launch running
        ]
    gaps = [[(edge.ns - spinner.zero) // US for edge in gap] for gap in monitor.gaps]
    assert gaps == [[1002, 3000], [6500, 7000]]
    assert (monitor.total_time - monitor.unwatched_time).ns == 6000 * US
    assert monitor.share == pytest.approx(1 - 2498 / 6000)


def test_ctrl_c_while_the_monitor_stops_its_kernel_still_frees_it(spinner):
    calls = []
    with pytest.raises(KeyboardInterrupt), PreemptionMonitor():
        spinner.stop, spinner.close = (
            lambda: ctrl_c_and_linger() or calls.append("stop"),
            lambda: calls.append("close"),
        )
    assert calls == ["stop", "close"]


def test_a_monitor_whose_kernel_fails_warns_once(spinner, caplog):
    with PreemptionMonitor() as monitor:
        spinner.launch = spinner.close = None
        eventually(lambda: caplog.records)
    assert monitor.gaps is monitor.preempted_time is monitor.share is None
    assert (len(monitor.unavailable), len(caplog.records)) == (3, 1)
