"""Threads waited for Numba, XLA or torch.compile to compile code for the CPU.

Two other rules report compilation: one for a program that uses a GPU, and one for the time in Numba
that a runtime's workers measure themselves.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stardial.profiling._analysis.arrays import Mask
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.threads.evidence import ThreadEvidence, is_mostly
from stardial.profiling._analysis.findings.wording import mostly_at
from stardial.profiling._analysis.gpu.compilers import COMPILERS, NUMBA, WARM_UP, running_in
from stardial.profiling._analysis.threads.purposes import Code, Purpose, library_frames
from stardial.profiling._analysis.threads.work import ThreadWork
from stardial.profiling._base.text import duration
from stardial.profiling._format.activity import STARDIAL_CODE
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._loading.arrays import Ints

KIND = "compilation"


def find(evidence: ThreadEvidence) -> Iterator[Finding]:
    work = evidence.work
    chosen = (work.codes == Code.COMPILER) & ~work.doing(Purpose.GIL)
    chosen &= work.has_line | (work.time_in_tasks > 0)
    if evidence.gpu_in_use.total or not chosen.any():
        return
    compilers = np.array(list(map(_compiler_of, work.process.stacks)))[work.intervals["stack"]]
    chosen &= (compilers != NEVER) & ~((compilers == NUMBA) & work.on_runtimes_worker)
    for compiler in np.unique(compilers[chosen]).tolist():
        yield from _of_one_compiler(evidence, compiler, chosen & (compilers == compiler))


def _compiler_of(frames: Sequence[FrameEvent]) -> int:
    """Return the compiler that a stack is in, unless an import or a capture has started it."""
    called = library_frames(frames)
    is_import = any("importlib" in frame.file for frame in called[-1:])
    if is_import or any(frame.owner == STARDIAL_CODE for frame in called):
        return NEVER
    return running_in(frames)


def _of_one_compiler(evidence: ThreadEvidence, compiler: int, compiling: Mask) -> Iterator[Finding]:
    work = evidence.work
    spans = work.spans(compiling).without(work.spans(work.starting_numba))
    times = work.time_in(spans, compiling)
    # Other threads and processes may get on with their work meanwhile.
    busy = work.time_in(spans, compiling | (evidence.computing & (work.codes != Code.COMPILER)))
    cost = spans.total * (times.sum() / max(1, busy.sum()))
    if cost < evidence.min_cost:
        return
    line = evidence.line_of(times)
    took = evidence.of_the_run(spans.total)
    if times.sum() > spans.total:
        took = f"{duration(times.sum())} in all, summed over threads"
    advice, saving = _advice(evidence, compiler, times)
    text = f"{COMPILERS[compiler].name}'s compiler took {took}{mostly_at(line)} {advice}"
    yield evidence.finding(KIND, float(cost), line, spans, text, saving)


def _advice(evidence: ThreadEvidence, compiler: int, times: Ints) -> tuple[str, str]:
    """Return the advice, and the words that introduce its saving.

    Samples cannot count compilations that follow each other closely. So for a line in a loop, the
    advice covers both one compilation and many.
    """
    work, again = evidence.work, ""
    if compiler == NUMBA and not is_mostly(times, _calls_numba_directly(work, times > 0)):
        return f"A library compiles its own functions there. {WARM_UP}", "That would save up to"
    if is_mostly(times, work.in_loop(times > 0, lambda _: True)):
        cure = COMPILERS[compiler].repeatedly
        again = f" If it compiles on each pass of its loop, {cure[0].lower()}{cure[1:]}"
    if compiler == NUMBA:
        return f"Pass cache=True to Numba's decorator.{again}", "Later runs would save about"
    return f"{WARM_UP}{again}", "That would save up to"


def _calls_numba_directly(work: ThreadWork, where: Mask) -> Mask:
    def is_direct(stack: int) -> bool:
        called = library_frames(work.process.stacks[stack])
        return bool(called) and "/numba/" in called[-1].file

    return work.with_stack(where, is_direct)
