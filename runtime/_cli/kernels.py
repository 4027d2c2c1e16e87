"""`stardial kernels` runs a program under the kernel probes and summarises its kernels.

The program runs in a child process, which appends each launch to a file. So the summary survives a
crash, and the child initialises CUDA no sooner than the program would.

The record of the GPU's activity gives each launch's duration. The probes slow a launch down, so
every third launch of a kernel is left alone, and the times are taken from those.
"""

import argparse
import atexit
import json
import os
import runpy
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stardial import profiling
from stardial._cli.arguments import after_dashes, command
from stardial._cli.processes import run_child
from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.probes.kernel_times import COUNTED, SAMPLED, UNPROBED, KernelTimes
from stardial.profiling._analysis.report.gpus import unrecorded
from stardial.profiling._base import environment
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format.kernels import records
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.devices import gpus
from stardial.profiling._probes.kernels import conf, figures, session
from stardial.profiling._probes.kernels.entries import KernelEntry
from stardial.profiling._probes.kernels.figures import METRICS, PERIOD, Request
from stardial.profiling._probes.kernels.instruments import LaunchCall
from stardial.profiling._probes.kernels.live import LiveControl
from stardial.profiling._probes.kernels.source import Excerpts
from stardial.profiling._probes.kernels.summary import KernelTotals, Summary
from stardial.profiling._recording import limit_setting
from stardial.profiling._recording.process import Share
from stardial.profiling._renderers import terminal
from stardial.profiling._renderers.sections import kernels as kernel_sections

_LAUNCHES, _PROFILE = "launches", "profile"  # the files that the child writes
_UNPROBED_EVERY = 3  # The first launch is sampled and the second counted, if both probes are on.
_NOT_INTERCEPTED = "the probes did not see its launches, as happens in a CUDA graph"


def declare(commands: Any) -> None:
    parser = command(commands, _kernels)
    parser.usage = "stardial kernels [--stalls] [--metrics] [OPTIONS] SCRIPT [ARGS]"
    parser.add_argument(
        "--stalls", action="store_true", help="sample stalls (default: both probes)"
    )
    parser.add_argument("--metrics", action="store_true", help="measure each launch's metrics")
    parser.add_argument(
        "--only", metavar="NAMES", help=f"measure only these, from {','.join(METRICS)}"
    )
    parser.add_argument(
        "--period",
        type=int,
        metavar="CYCLES",
        help=f"cycles between stall samples (default: {PERIOD})",
    )
    parser.add_argument("--json", action="store_true", help="print JSON on stdout, at the end")
    parser.add_argument(
        "script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its arguments"
    )


def _kernels(options: argparse.Namespace) -> int:
    """Run a Python program, and report on stderr why its kernels are slow."""
    script = after_dashes(options.script)
    if not script:
        raise StardialError("kernels needs a SCRIPT")
    if not os.path.exists(script[0]):
        raise StardialError(f"{script[0]}: No such file or directory")
    try:
        opening.settings()
        limit_setting.in_bytes()
        request = _request(options, conf.from_environment() or conf.Conf())
    except ValueError as error:
        raise StardialError(error) from error
    gpus.require(0)
    session.the_session()

    summary, excerpts, times = Summary(), Excerpts(), KernelTimes()
    with tempfile.TemporaryDirectory() as folder:
        (launches := Path(folder, _LAUNCHES)).touch()
        instructions = json.dumps([folder, sorted(request.metrics), *request[1:]])
        start = f"import {__name__} as kernels; kernels.child_main()"
        status = run_child([sys.executable, "-c", start, instructions, *script])
        probed = _read_launches(launches, summary, excerpts)
        notes = _add_recorded(times, Path(folder, _PROFILE), probed)
    unseen = times.symbols() - {kernel.name for kernel in summary.kernels()}
    kernels = times.ranked([*summary.entries(excerpts.lines), *map(_unseen, sorted(unseen))])
    if options.json:
        print(json.dumps({"kernels": kernels}))
    else:
        terminal.show(kernel_sections.of_kernels(kernels, notes, or_none=True), sys.stderr)
    return status


def _read_launches(
    path: Path, summary: Summary, excerpts: Excerpts
) -> dict[int, list[tuple[int, int]]]:
    """Add the launches that `_Reporter.take` wrote. Return the `probed` of `_add_recorded`."""
    probed: dict[int, list[tuple[int, int]]] = {SAMPLED: [], COUNTED: []}
    with path.open(encoding="ascii") as lines:
        for line in lines:
            if not line.endswith("\n"):  # A crash has truncated the last line.
                break
            slowed, began, ended, dumped = json.loads(line)
            launch = records.restore(dumped)
            summary.add(launch)
            excerpts.add(launch)
            if slowed:
                probed[COUNTED if launch.counts else SAMPLED].append((began, ended))
    return probed


def _add_recorded(
    times: KernelTimes, path: Path, probed: Mapping[int, list[tuple[int, int]]]
) -> list[str]:
    """Add the times in the record of activity, if there is one. Return why any are missing.

    `probed` has, for each probe, the stretches of the host's clock in which it measured a launch.
    """
    if not path.exists():
        return []
    profile = profiling.load(path)._analysis()
    for timeline, _ in profile.gpus:
        activity = timeline.activity
        launched = activity.for_operations(activity.calls["start"], 0)[timeline.rows]
        launched = launched + activity.process.offset
        probes = np.full(len(launched), UNPROBED)
        for probe, stretches in probed.items():
            during = Spans.union(*np.reshape(stretches, (-1, 2)).T).within(launched, launched + 1)
            probes[during > 0] = probe
        times.add(timeline, np.arange(len(launched)), probes, None)
    return [
        f"Some times are missing: {entry['reason']}."
        for process in profile.contents.processes
        for entry in unrecorded(process, 0)
    ]


def _unseen(symbol: str) -> KernelEntry:
    totals = KernelTotals(symbol, None)
    totals.unavailable["any probe"] = _NOT_INTERCEPTED
    return totals.entry({})


def _request(options: argparse.Namespace, settings: conf.Conf) -> Request:
    stalls = options.stalls or options.period is not None
    metrics = options.metrics or options.only is not None
    if not (stalls or metrics or settings.runtime_config_path):
        stalls = metrics = True
    period = PERIOD if options.period is None else options.period
    return Request(
        figures.checked_metrics(options.only or METRICS) if metrics else frozenset(),
        figures.checked_period(period) if stalls else None,
        settings.count_warp_level,
        settings.exclude_pred_off,
    )


class _Reporter:
    """The child's session listener, which writes each launch to the parent's file."""

    def __init__(self, path: Path, request: Request) -> None:
        self.warn_once = WarnOnce()
        self._request = request
        self._file = open(path, "a", buffering=1, encoding="ascii")  # noqa: SIM115 - until exit
        settings = conf.from_environment()
        self._live = None if settings is None else LiveControl(settings, self.warn_once)
        if self._live is not None:
            atexit.register(self._live.stop)
        self._launches: Counter[tuple[object, ...]] = Counter()
        self._slowed, self._began = False, 0

    def wants(self, call: LaunchCall) -> Request | None:
        request, alike = self._request, (call.name, call.grid, call.block)
        self._launches[alike] += 1
        if self._launches[alike] % _UNPROBED_EVERY == 0:
            request = request._replace(metrics=request.metrics - figures.COUNTED, period=None)
        if self._live is not None:
            request = request._replace(metrics=request.metrics | self._live.metrics)
        self._slowed = bool(request.period or request.metrics & figures.COUNTED)
        self._began = time.monotonic_ns()
        is_wanted = request.metrics or self._request.metrics or self._request.period
        return request if is_wanted else None

    def take(self, launch: Launch) -> None:
        if self._live is not None:
            self._live.publish(launch)
            if launch.instructions is not None or "instructions" in launch.unavailable:
                self._live.unmeasured.note_call(launch.name, launch.instructions)
        line = [self._slowed, self._began, time.monotonic_ns(), records.dump(launch)]
        self._file.write(json.dumps(line) + "\n")


def child_main() -> None:
    """Run the user's script under the probes. The parent's request is the first argument."""
    _, instructions, *sys.argv = sys.argv
    folder, metrics, *rest = json.loads(instructions)
    request = Request(frozenset(metrics), *rest)
    reporter = _Reporter(Path(folder, _LAUNCHES), request)
    while (variable := environment.variable("CONF_FILE")) is not None:
        # Otherwise the program's own runtimes would publish each launch a second time.
        del os.environ[variable]
    with reporter.warn_once.catching("how long kernels take"):
        if request.metrics & figures.COUNTED:
            opening.serialise_kernels()  # from the start, so that all launches are timed alike
        Share(Path(folder, _PROFILE))  # It lasts until the exit.
    with reporter.warn_once.catching("what kernels do"):
        session.the_session().hold(None, counting=False)
        session.the_session().add(reporter)
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
