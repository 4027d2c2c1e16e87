"""Finds reasons to doubt a comparison."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from stardial.profiling._analysis.diff import noise, slow_cores
from stardial.profiling._analysis.diff.machine_load import ExecutionReport, ran_undisturbed
from stardial.profiling._analysis.diff.verdict import Reports, bad_ending, more_failures
from stardial.profiling._base.text import count

_MIN_CHANGE_IN_CORE_WAIT = 0.1
_MIN_RATIO_OF_SPEEDS = 1.1


def caveats(
    before: Sequence[ExecutionReport], after: Sequence[ExecutionReport], discounts_load: bool
) -> Iterator[str]:
    for name, reports in (("BEFORE", before), ("AFTER", after)):
        if how := bad_ending(reports):
            yield f"The program in {name} {how}."
    if failures := more_failures(before, after):
        yield f"{failures}."
    if not (noise.has_enough_repeats(before, after) or bad_ending(before) or bad_ending(after)):
        yield (
            f"There are too few repeats to tell a change from noise: BEFORE has "
            f"{count(len(before), 'execution')}, and AFTER has {len(after)}. Each needs at least "
            f"{noise.MIN_REPEATS}. Record them with `stardial run --repeat 5`."
        )
    old, new = _machine(before), _machine(after)
    if old and new and old != new:
        yield f"The machines differ: BEFORE had {old}, and AFTER had {new}."
    yield from _uncorrected_speeds(before, after)
    if not discounts_load and not all(map(ran_undisturbed, [*before, *after])):
        yield from _uncorrected_load(before, after)


def _uncorrected_speeds(
    before: Sequence[ExecutionReport], after: Sequence[ExecutionReport]
) -> Iterator[str]:
    loops = slow_cores.loop_times(before, after)
    if loops and (reason := slow_cores.why_unusable(before, after)):
        ratio = fmean(loops.after) / fmean(loops.before)
        if max(ratio, 1 / ratio) >= _MIN_RATIO_OF_SPEEDS:
            yield (
                f"A fixed loop took {ratio:.2f} times as long on the cores of AFTER as on those of "
                f"BEFORE. The times are not corrected for that, because {reason}."
            )


def _uncorrected_load(before: Reports, after: Reports) -> Iterator[str]:
    then, now = _core_wait(before), _core_wait(after)
    if then is not None and now is not None and abs(now - then) >= _MIN_CHANGE_IN_CORE_WAIT:
        yield (
            f"Threads that could run had no core for {then:.0%} of the time in BEFORE, and for "
            f"{now:.0%} in AFTER. Either the program changed how many threads it runs at once, or "
            "other programs loaded the machine differently."
        )


def _machine(reports: Reports) -> str | None:
    machines = [each["machine"] for each in reports[0]["processes"]]
    machines += [each["machine"] for each in reports[0]["runs"]]
    if not machines or not machines[0].get("cores"):
        return None
    return count(machines[0]["cores"], "core")


def _core_wait(reports: Reports) -> float | None:
    states = [thread["states"] for report in reports for thread in report["threads"]]
    waiting, running = (sum(each[key] for each in states) for key in ("runnable", "running"))
    return waiting / (waiting + running) if running else None
