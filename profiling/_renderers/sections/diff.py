"""Lays out the comparison of two profiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from stardial.profiling._analysis.diff.entries import (
    BusChange,
    Change,
    CodeletChange,
    Diff,
    KernelChange,
    LineChange,
    Repeats,
    WorkerChange,
)
from stardial.profiling._base.text import duration, size
from stardial.profiling._renderers.sections.labels import kernel_label, line_label
from stardial.profiling._renderers.sections.layout import Section, table, with_source

_number = "{:,}".format
_CHANGED = {True: "yes", False: "no", None: "perhaps"}


def sections(data: Mapping[str, Any]) -> list[Section]:
    difference = cast(Diff, data)
    return [
        Section("What changed", [*_totals(difference), *difference["caveats"]]),
        *_lines([line for line in difference["lines"] if line["changed"] is not False]),
        *_kernels([kernel for kernel in difference["kernels"] if kernel["changed"] is not False]),
        *_codelets("Codelets", difference["codelets"]),
        *_codelets("Functions in pools", difference["pool_codelets"]),
        *_workers(difference["workers"]),
        *_buses(difference["buses"]),
    ]


def _totals(difference: Diff) -> Iterator[str]:
    if verdict := difference["verdict"]:
        result = "Passed" if verdict["outcome"] == "passed" else "Not passed"
        yield f"{result}: {verdict['message']}."
    repeats, tasks = difference["repeats"], difference["task_count"]
    unloaded = difference["without_load"] or {}
    delay = f"the delay from {' and '.join(difference['delays'])}"

    def time(name: str, key: str, measured: Change) -> Iterator[str]:
        if key in unloaded:
            yield f"{name}: {_cell(measured, duration)}"
            name = f"  without {delay}"
        yield f"{name}: {_time(unloaded.get(key, measured), repeats[key])}"

    yield from time("Wall time", "wall_ns", difference["wall_ns"])
    if tasks["before"] or tasks["after"]:
        makespan = difference["makespan_ns"]
        yield from time("Makespan (first submission to last end)", "makespan_ns", makespan)
        yield f"Critical path: {_cell(difference['critical_path_ns'], duration)}"
        yield f"Tasks: {_cell(tasks, _number)}"
    counts = len(repeats["wall_ns"]["before"]), len(repeats["wall_ns"]["after"])
    if max(counts) > 1:
        yield "Executions: {} and {}. Each figure is the mean of the faster half.".format(*counts)
    if unloaded:
        yield f"The total times of lines and codelets also leave out {delay}."
    if loop := difference["reference_loop_ns"]:
        yield f"A fixed loop on the program's cores: {_cell(loop, duration)}"


def _time(change: Change, repeats: Repeats) -> str:
    if repeats["noise_percent"] is None:
        return _cell(change, duration)
    side = "beyond" if repeats["exceeds_noise"] else "within"
    return f"{_cell(change, duration)}, {side} the noise of {repeats['noise_percent']:.1f}%"


def _title(things: str, changes: Sequence[LineChange | KernelChange]) -> str:
    return f"{things} that {'changed' if changes and changes[0]['changed'] else 'may have changed'}"


def _lines(lines: Sequence[LineChange]) -> list[Section]:
    has_host = any(line["total_ns"]["before"] or line["total_ns"]["after"] for line in lines)
    has_gpu = any(line["gpu_ns"]["before"] or line["gpu_ns"]["after"] for line in lines)
    rows = [
        (
            line_label(line["file"], line["line"], line["function"]),
            *([_cell(line["total_ns"], duration)] if has_host else []),
            *([_cell(line["gpu_ns"], duration)] if has_gpu else []),
        )
        for line in lines
    ]
    times = (["time"] if has_host else []) + (["on the GPU"] if has_gpu else [])
    found = table(_title("Lines", lines), ("line", *times), rows, names=(0,))
    return [with_source(section, [line["text"] for line in lines]) for section in found]


def _kernels(kernels: Sequence[KernelChange]) -> list[Section]:
    rows = [(kernel_label(each["name"], each["function"]), *_times(each)) for each in kernels]
    header = "kernel", "launches", "total", "median"
    return table(_title("Kernels", kernels), header, rows, names=(0,))


def _codelets(things: str, codelets: Sequence[CodeletChange]) -> list[Section]:
    return table(
        f"{things}, with the greatest change in total time first",
        ("codelet", "ran on", "tasks", "total", "median", "changed"),
        [(c["name"], c["kind"], *_times(c), _CHANGED[c["changed"]]) for c in codelets],
        prose=(0, 1, 5),
    )


def _times(change: CodeletChange | KernelChange) -> tuple[str, str, str]:
    return (
        _cell(change["count"], _number),
        _cell(change["total_ns"], duration),
        _cell(change["median_ns"], duration),
    )


def _workers(workers: Sequence[WorkerChange]) -> list[Section]:
    rows = [
        (
            worker["name"],
            _cell(worker["executing_time"], duration),
            _cell(worker["waiting_time"], duration),
            _cell(worker["sleeping_time"], duration),
        )
        for worker in workers
    ]
    return table("Workers", ("worker", "executing", "waiting for data", "sleeping"), rows)


def _buses(buses: Sequence[BusChange]) -> list[Section]:
    rows = [
        (
            bus["name"],
            _cell(bus["bytes"], size),
            _cell(bus["count"], _number),
            _cell(bus["time_ns"], duration),
        )
        for bus in buses
    ]
    return table("Buses", ("bus", "copied", "copies", "busy"), rows)


def _cell(change: Change, formatted: Callable[[int], str]) -> str:
    """Return "before -> after (percent)", or only the figure if it did not change."""
    figures = change["before"], change["after"]
    before, after = ("none" if figure is None else formatted(figure) for figure in figures)
    if change["before"] == change["after"]:
        return after
    percent = "" if change["percent"] is None else f" ({change['percent']:+.0f}%)"
    return f"{before} -> {after}{percent}"
