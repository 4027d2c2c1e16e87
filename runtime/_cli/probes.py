"""`stardial preemption` and `stardial pcie` each run one probe, without a runtime."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stardial._cli.arguments import after_dashes, at_least, command
from stardial._cli.output import reader_has_left
from stardial._cli.processes import Interruption, run_child
from stardial.profiling import PcieMonitor
from stardial.profiling._base.errors import StardialError
from stardial.profiling._base.text import duration, share, size
from stardial.profiling._probes.pcie import link
from stardial.profiling._probes.pcie.output import FORMATS
from stardial.profiling._probes.preemption import interval_log

_IDLE_HINT_AFTER = 3  # seconds


def declare(commands: Any) -> None:
    log = command(commands, _preemption)
    log.add_argument(
        "count",
        type=at_least(1, int),
        metavar="NUM_INTERVALS",
        help="how many intervals to log; each ends when another process gets the GPU",
    )
    log.add_argument(
        "-r", "--raw", action="store_true", help="print GPU time instead of CLOCK_MONOTONIC_RAW"
    )
    log.add_argument(
        "--threshold",
        type=at_least(0.001, float),
        default=2,
        metavar="MICROSECONDS",
        help="count a longer jump of the GPU's clock as a gap (default: %(default)s)",
    )

    pcie = command(commands, _pcie)
    pcie.usage = "stardial pcie [-o FILE] [OPTIONS] [-- COMMAND [ARGS]]"
    pcie.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="default: bw_stats.csv for gpm, pcie.csv with a COMMAND, and otherwise - (stdout)",
    )
    pcie.add_argument("--format", type=str.lower, choices=FORMATS, default="csv")
    pcie.add_argument(
        "--interval",
        type=at_least(0.001, float),
        default=link.POLL,
        metavar="SECONDS",
        help="the time that each row covers (default: %(default)s)",
    )
    pcie.add_argument("program", nargs=argparse.REMAINDER, metavar="COMMAND")

    for parser in (log, pcie):
        parser.add_argument(
            "--timeout",
            type=at_least(0, float),
            default=math.inf,
            metavar="SECONDS",
            help="stop after this long, and keep what has been logged",
        )
        parser.add_argument(
            "--device",
            type=at_least(0, int),
            default=0,
            metavar="N",
            help="the GPU, as CUDA numbers them",
        )


def _preemption(options: argparse.Namespace) -> int:
    """Spin on the GPU, and log to stdout the intervals in which this process had it."""
    interruption, began = Interruption(), math.inf
    hinted = options.timeout < math.inf

    def say(line: str) -> None:
        print(f"({os.getpid()}) {line}", file=sys.stderr, flush=True)

    def started() -> None:
        nonlocal began
        say(f"Started monitoring execution for {options.count} intervals...")
        began = time.monotonic()

    def is_late() -> bool:
        return bool(time.monotonic() - began >= options.timeout)

    def stop(logged: int) -> bool:
        nonlocal hinted
        if not (logged or hinted) and time.monotonic() - began > _IDLE_HINT_AFTER:
            hinted = True
            say("No gap so far: nothing else is using the GPU. Ctrl-C ends the log.")
        return bool(interruption.status) or is_late()

    with interruption.caught():
        threshold = round(min(options.threshold, 1e12) * 1000)
        log = interval_log.log_intervals(options.count, threshold, options.device, started, stop)
    on_host = log.on_host()
    for start, end in log.raw if options.raw else on_host:
        print(f"{start}, {end}")
    sys.stdout.flush()
    if len(on_host) < options.count:
        why = "Interrupted" if interruption.status else "Timed out" if is_late() else "Fell behind"
        say(f"{why} after {len(on_host)} of {options.count} intervals; the last was cut short.")
    for line in _statistics(log, on_host, options.count, options.raw):
        say(line)
    return interruption.status


def _statistics(
    log: interval_log.IntervalLog, on_host: NDArray[np.int64], count: int, raw: bool
) -> Iterator[str]:
    """Yield the lines that J. Bakita's logger prints, in its words and order, and then our own."""

    def line(label: str, value: str) -> str:
        return f"{label + ':':23}{value}"

    starts, ends = on_host.T
    skew, error = log.skew()
    yield line("Total monitor runtime", f"{(log.ended - log.launched) // 10**6} ms")
    yield line("CPU logging start", f"{log.launched} ns")
    yield line("CPU logging end", f"{log.ended} ns")
    yield line("CPU copy out end", f"{log.ended} ns")  # The intervals are copied out as they end.
    if not raw:
        yield line("Aprox launch overhead", f"{starts[0] - log.launched} ns")
        yield line("CPU clock - GPU clock", f"{log.pairs[0].host - log.pairs[0].device} tick gap")
        way, scale = "behind" if skew < 0 else "ahead", 1 / (1 + skew / 1e6)
        yield f"After 1 second, the GPU clock is {abs(skew):.0f} us {way} ({scale:.9f}x d2h)"
        yield line("Skew error", f"at most {error:.1f} us a second")
        yield line("Mapping error", f"at most {max(p.error for p in log.pairs)} ns where paired")
    slices, gaps = ends - starts, starts[1:] - ends[:-1]
    # The first slice began at the launch and not after a gap, and the last may have been cut.
    whole = slices[1 : None if len(slices) == count else -1]
    yield line("Share of the GPU", f"{slices.sum() / max(1, ends[-1] - starts[0]):.1%}")
    yield line("Whole slices", _lengths(whole))
    yield line("Gaps", _lengths(gaps))


def _lengths(lengths: NDArray[np.int64]) -> str:
    if not len(lengths):
        return "none"
    least, middle, most = (duration(ns) for ns in np.percentile(lengths, [0, 50, 100]).tolist())
    return f"{len(lengths)}, median {middle}, from {least} to {most}"


def _pcie(options: argparse.Namespace) -> int:
    """Log the traffic on a GPU's PCIe link while a command runs, or until Ctrl-C."""
    program, output = after_dashes(options.program), options.output
    if program and options.timeout < math.inf:
        raise StardialError("pcie takes --timeout or a COMMAND, not both")
    if output is None:
        output = "bw_stats.csv" if options.format == "gpm" else "pcie.csv" if program else "-"
    monitor = PcieMonitor(
        sys.stdout if output == "-" else output,
        device=options.device,
        interval=options.interval,
        format=options.format,
    )
    try:
        monitor.start()
    except OSError as error:
        raise StardialError(f"{output}: cannot be written ({error.strerror})") from error
    try:
        status = run_child(program) if program else _idle(monitor, options.timeout)
    finally:
        monitor.stop()
    for line in _traffic(monitor):
        print(line, file=sys.stderr)
    if output != "-":
        print(f"The samples are in {output}.", file=sys.stderr)
    return status


def _idle(monitor: PcieMonitor, timeout: float) -> int:
    """Wait for Ctrl-C, the timeout or the reader's end. Returns 1 if sampling or writing fails."""
    interruption, deadline = Interruption(), time.monotonic() + timeout
    with interruption.caught():
        while not interruption.status and (left := deadline - time.monotonic()) > 0:
            if monitor._failure or not monitor._writer.is_writing:
                return 1
            if reader_has_left():
                break
            time.sleep(min(left, 0.05))
    return 0 if interruption.status == 128 + signal.SIGINT else interruption.status


def _traffic(monitor: PcieMonitor) -> Iterator[str]:
    capacity = monitor.capacity
    if capacity is not None:
        yield f"PCIe {monitor.generation} x{monitor.width}: {size(capacity)}/s each way."
    ways, totals = ("TX (from the GPU)", "RX (to the GPU)"), (monitor.tx_bytes, monitor.rx_bytes)
    for way, total, peak in zip(ways, totals, monitor._peak, strict=False):
        if total is not None:
            of_it = "" if capacity is None else f" ({share(peak, capacity)} of that)"
            yield f"{way}: {size(total)}, at a peak of {size(peak)}/s{of_it}."
    if caveat := monitor.estimated.get("rx_bytes"):
        yield f"Each total is {caveat}."
