"""The GPU waits while a library compiles a kernel, loads one, or starts up."""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import REPEATED, GpuEvidence, heaviest
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._analysis.gpu.compilers import COMPILERS, NUMBA, WARM_UP
from stardial.profiling._analysis.gpu.idle import COMPILING
from stardial.profiling._base.text import count, duration
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

KIND = "compilation"


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    pieces, activity = evidence.pieces, evidence.activity
    starting = (pieces.causes == COMPILING) | (evidence.importing & (pieces.gaps != NEVER))
    rows = np.flatnonzero(starting & (evidence.line_of_piece != NEVER))
    calls, stacks = evidence.calls[pieces.calls[rows]], pieces.sampled_stacks[rows]
    compilers = activity.compiler_of_stack[np.where(stacks > 0, stacks, calls["stack"])]
    # A worker's account has measured its time in Numba, and the rule for tasks reports that.
    counted = (compilers == NUMBA) & np.isin(calls["thread"], activity.tasks.worker_threads)
    rows, compilers = rows[~counted], compilers[~counted]
    lines, durations = evidence.line_of_piece[rows], pieces.durations[rows]

    once = np.ones(len(rows), bool)
    for line in np.unique(lines[compilers != NEVER]).tolist():
        on_line = lines == line
        if durations[on_line].sum() >= evidence.min_cost:
            launches = _recompilations(evidence, rows[on_line & (compilers != NEVER)])
            if launches >= REPEATED:
                once &= ~on_line
                compiler = heaviest(compilers[on_line], durations[on_line])
                yield _repeated(evidence, rows[on_line], line, compiler, launches)
    if once.any():
        yield _start_up(evidence, rows[once], compilers[once])


def _recompilations(evidence: GpuEvidence, rows: Ints) -> int:
    """Count how often one kernel was compiled, given the pieces in which a line was compiling.

    One call of a library may compile several kernels. That is start-up, unless the GPU keeps
    getting kernels of the same name from that line.
    """
    gaps = np.unique(evidence.pieces.gaps[rows])
    following = np.r_[evidence.timeline.gaps[1], evidence.timeline.rows[0]][gaps]
    symbols = evidence.operations["name"][following]
    return int(np.unique(symbols, return_counts=True)[1].max())


def _repeated(evidence: GpuEvidence, rows: Ints, line: int, compiler: int, times: int) -> Finding:
    source, time = evidence.process.lines[line], evidence.time_of(rows)
    text = (
        f"{evidence.describe_idle(time)} because {place(source)} made {COMPILERS[compiler].name} "
        f"compile {count(times, 'time')}{quote(source)} {COMPILERS[compiler].repeatedly}"
    )
    return evidence.finding(KIND, time * (1 - 1 / times), source, evidence.stretch_of(rows), text)


def _start_up(evidence: GpuEvidence, rows: Ints, compilers: Ints) -> Finding:
    durations, lines = evidence.pieces.durations[rows], evidence.line_of_piece[rows]
    top = heaviest(lines, durations)
    source, compiler = evidence.process.lines[top], heaviest(compilers, durations)
    what, advice = "starting CUDA's libraries and loading their kernels", ""
    imports = evidence.time_of(rows[evidence.importing[rows]])
    if 2 * imports > durations.sum():
        what = f"start-up, of which {duration(imports)} went on importing modules"
    elif compiler != NEVER:
        time = duration(durations[compilers == compiler].sum())
        what = f"start-up, of which {time} was in {COMPILERS[compiler].name}'s compiler"
        advice = COMPILERS[compiler].once
    text = (
        f"First calls spent {duration(durations.sum())} on {what}. The costliest is "
        f"{place(source)}, with {duration(durations[lines == top].sum())}{quote(source)} This "
        f"happens once in a process. {advice or WARM_UP}"
    )
    return evidence.finding(
        KIND,
        durations.sum(),
        source,
        evidence.stretch_of(rows),
        text,
        "That part would be shorter by",
    )
