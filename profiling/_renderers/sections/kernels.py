"""Lays out what the kernel probes measured: a table of kernels, and where each one stalls."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from stardial.profiling._base.text import count, duration, share
from stardial.profiling._format.kernels.names import demangled
from stardial.profiling._probes.kernels.entries import (
    KernelEntry,
    LineEntry,
    SampleCounts,
    StallsEntry,
)
from stardial.profiling._renderers.sections.labels import kernel_label, line_label
from stardial.profiling._renderers.sections.layout import Section, table

_MAX_KERNELS_WITH_STALLS = 8
_MAX_INSTRUCTIONS = 8
_LONG_NS = 50_000  # A shorter kernel takes little longer than its launch does.
_MIN_SHARE_OF_SAMPLES = 0.02  # a stall reason or a stretch of source with less is left out

_SLOWED = {
    "stalls": "~ marks times of launches whose stalls were being sampled, which may be too long.",
    "metrics": "< marks times of launches that the metrics probe slowed, often by tens of times.",
}
_MARKS = {None: "", "stalls": "~", "metrics": "<"}

_Columns = dict[str, Callable[[KernelEntry], str | None]]
"""A column is shown only if at least one kernel has a value for it."""

_TIME_COLUMNS: _Columns = {
    "codelet": lambda k: k["codelet"],
    "launches": lambda k: f"{k['timing']['count'] if k['timing'] else k['launches']:,}",
    "total": lambda k: _time(k, "total_ns"),
    "median": lambda k: _time(k, "median_ns"),
    "blocks": lambda k: f"{t['blocks']:,}" if (t := k["timing"]) else None,
    "launched by": lambda k: line_label(t["file"], t["line"]) if (t := k["timing"]) else None,
}
_METRIC_COLUMNS: _Columns = {
    "instructions per launch": lambda k: f"{k['instructions']:,.0f}" if k["instructions"] else None,
    "occupancy": lambda k: _occupancy(k),
    "limited by": lambda k: (
        "grid size" if k["occupancy"] and _share_of_gpu(k) < 1 else k["occupancy_limit"]
    ),
    "coalescence": lambda k: _percent(k["coalescence"]),
    "divergence": lambda k: _percent(k["divergence"]),
}
_NAME_COLUMNS = ("kernel", "codelet", "launched by")


def of_kernels(
    kernels: Sequence[KernelEntry], notes: Sequence[str] = (), or_none: bool = False
) -> list[Section]:
    """Return the kernels' sections. With `or_none`, say so if no kernel was launched."""
    if not kernels:
        lines = [*notes] or (["No kernel was launched."] if or_none else [])
        return [Section("Kernels", lines)] if lines else []
    time_notes = [*notes, *_time_notes(kernels)]
    metric_notes = [note for kernel in kernels for note in _notes(kernel)]
    sampled = [(_label(kernel), kernel["stalls"]) for kernel in kernels if kernel["stalls"]]
    if len(sampled) > _MAX_KERNELS_WITH_STALLS:
        metric_notes.append(
            f"Stalls are shown for the first {_MAX_KERNELS_WITH_STALLS} kernels; --json has the "
            "others."
        )
    measured = [k for k in kernels if any(cell(k) for cell in _METRIC_COLUMNS.values())]
    if not measured:  # Then there is no second table for these notes to stand above.
        time_notes += metric_notes
    metric_columns = {"codelet": _TIME_COLUMNS["codelet"], **_METRIC_COLUMNS}
    sections = _table("Kernels", kernels, _TIME_COLUMNS, time_notes)
    sections += _table("Kernel metrics", measured, metric_columns, metric_notes)
    for name, stalls in sampled[:_MAX_KERNELS_WITH_STALLS]:
        sections += _stalls(name, stalls)
    return sections


def _time_notes(kernels: Sequence[KernelEntry]) -> Iterator[str]:
    timings = [kernel["timing"] for kernel in kernels if kernel["timing"]]
    probes = {timing["slowed_by"] for timing in timings}
    yield from (note for probe, note in _SLOWED.items() if probe in probes)
    yield from filter(None, map(_small_grid, kernels[:_MAX_KERNELS_WITH_STALLS]))


def _table(
    title: str, kernels: Sequence[KernelEntry], columns: _Columns, notes: Sequence[str]
) -> list[Section]:
    columns = {name: cell for name, cell in columns.items() if any(map(cell, kernels))}
    header = "kernel", *columns
    rows = [(_label(k), *(cell(k) or "-" for cell in columns.values())) for k in kernels]
    names = [n for n, name in enumerate(header) if name in _NAME_COLUMNS]
    prose = [n for n, name in enumerate(header) if n in names or name == "limited by"]
    return table(title, header, rows, prose, notes, names)


def _label(kernel: KernelEntry) -> str:
    return kernel_label(demangled(kernel["name"]), kernel["function"])


def _time(kernel: KernelEntry, key: Literal["total_ns", "median_ns"]) -> str | None:
    timing = kernel["timing"]
    return None if timing is None else _MARKS[timing["slowed_by"]] + duration(timing[key])


def _share_of_gpu(kernel: KernelEntry) -> float:
    """Return the share of the GPU's multiprocessors that can have one of the kernel's blocks."""
    timing = kernel["timing"]
    if timing is None or not timing["multiprocessors"]:
        return 1
    return min(1, timing["blocks"] / timing["multiprocessors"])


def _occupancy(kernel: KernelEntry) -> str | None:
    """Format a kernel's occupancy.

    The driver's figure assumes enough blocks. If there are too few, an upper bound is shown.
    """
    occupancy, used = kernel["occupancy"], _share_of_gpu(kernel)
    if occupancy is None or used == 1:
        return _percent(occupancy)
    return f"<{math.ceil(1000 * occupancy * used) / 1000:.1%}"


def _small_grid(kernel: KernelEntry) -> str | None:
    """Return a note, if the kernel is long although it leaves half of the GPU unused."""
    timing = kernel["timing"]
    if timing is None or _share_of_gpu(kernel) > 0.5:
        return None
    if timing["median_ns"] < _LONG_NS:
        return None
    return (
        f"{_label(kernel)} has only {count(timing['blocks'], 'block')} for the GPU's "
        f"{timing['multiprocessors']} multiprocessors. Divide its work among more blocks."
    )


def _percent(fraction: float | None) -> str | None:
    return None if fraction is None else f"{fraction:.1%}"


def _notes(kernel: KernelEntry) -> Iterator[str]:
    for reason in dict.fromkeys(kernel["unavailable"].values()):
        lacking = ", ".join(name for name, why in kernel["unavailable"].items() if why == reason)
        yield f"{kernel['function']} has no figure for {lacking}: {reason}."
    for name, caveat in kernel["estimated"].items():
        yield f"The count of {name} is {caveat}."


def _stalls(name: str, stalls: StallsEntry) -> Iterator[Section]:
    """Yield a kernel's samples by reason, then by source line, or by instruction without lines."""
    total = sum(reason["samples"] for reason in stalls["reasons"])
    least = _MIN_SHARE_OF_SAMPLES * total

    def shares(counts: SampleCounts) -> tuple[str, str]:
        return share(counts["samples"], total), share(counts["latency_samples"], total)

    def figures(line: LineEntry | None) -> tuple[str, str, str]:
        return ("", "", "") if line is None else (*shares(line), next(iter(line["reasons"]), ""))

    headline = (
        f"{count(stalls['total_samples'], 'sample')}, one every {stalls['period']:,} cycles on "
        f"each multiprocessor; {stalls['dropped_samples']:,} dropped. The latency column counts "
        "the samples in which no warp could issue an instruction, so that the stall cost time."
    )
    by_reason = [
        (reason["reason"], *shares(reason), reason["explanation"], reason["cure"])
        for reason in stalls["reasons"]
        if reason["samples"] >= least
    ]
    header = "reason", "samples", "latency", "the warp was", "what usually helps"
    yield Section(f"Why {name} stalls", [headline], header, by_reason, prose=(0, 3, 4))

    by_line = {(line["file"], line["line"]): line for line in stalls["lines"]}
    for excerpt in stalls["source"]:
        lines = [
            (number, by_line.get((excerpt["file"], number)), text)
            for number, text in enumerate(excerpt["text"], excerpt["first_line"])
        ]
        if sum(line["samples"] for _, line, _ in lines if line) >= least:
            rows = [(str(number), *figures(line), text) for number, line, text in lines]
            header = "line", "samples", "latency", "main reason", "source"
            yield Section(f"{name}: {excerpt['file']}", (), header, rows, prose=(3, 4), code=4)
    if not stalls["lines"] and stalls["pcs"]:
        hint = (
            "To see source lines, compile the kernel with lineinfo=True (-lineinfo for CUDA C++)."
        )
        by_pc = [(f"{pc['pc']:#06x}", *figures(pc)) for pc in stalls["pcs"][:_MAX_INSTRUCTIONS]]
        columns = "address", "samples", "latency", "main reason"
        yield Section(f"{name}, by instruction", [hint], columns, by_pc, prose=(0, 3))
