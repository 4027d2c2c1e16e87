"""The host waits for the GPU again and again, and the GPU then waits for the host.

Without the waits the two would work at the same time, and a stretch would take as long as the
slower of them needs. So the saving is the lesser of the GPU's idle time and the host's time in the
waits. That is worked out for a few waits at a time, since a program's phases differ.

All such lines share one finding: while one of them remains, removing the others saves little.
"""

from collections.abc import Iterator

import numpy as np

from stardial.profiling._accounting.spans import Spans
from stardial.profiling._analysis.findings.finding import Finding
from stardial.profiling._analysis.findings.gpu.evidence import (
    QUEUED_GAP_NS,
    RECORDING_NS,
    GpuEvidence,
    heaviest,
)
from stardial.profiling._analysis.findings.gpu.repeated_waits import SAMPLED, repeated_waits
from stardial.profiling._analysis.findings.wording import place, quote
from stardial.profiling._base.text import count
from stardial.profiling._format.activity import DOWNLOAD, UPLOAD
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._loading.arrays import Ints

KIND = "host_sync"

_MIN_SHARE_OF_WAITS = 0.05  # A line that waits more rarely than this is not in the same loop.
_ADVICE = {
    DOWNLOAD: (
        "reads a value back from the GPU",
        "Keep the value on the GPU, or read it less often, such as every 50 steps.",
    ),
    UPLOAD: (
        "waits for a small copy to the GPU",
        "Put that value on the GPU once, before the loop.",
    ),
    NEVER: ("waits for the GPU", "Wait once, after the loop. Work on one stream stays in order."),
}


def find(evidence: GpuEvidence) -> Iterator[Finding]:
    starts, ends, lines, copies = waits = repeated_waits(evidence)
    if not len(starts):
        return
    edges, waiting = waits.phases(ends - starts)
    gaps = evidence.idle
    avoidable = Spans(np.minimum(gaps.starts + QUEUED_GAP_NS, gaps.ends), gaps.ends)
    idle = avoidable.within(edges[:-1], edges[1:]) - _time_in_recording(evidence, edges)
    cost = np.minimum(idle.clip(0), waiting).sum()

    top = heaviest(lines, ends - starts)
    line = evidence.process.lines[top]
    kind = heaviest(copies[lines == top], (ends - starts)[lines == top])
    action, advice = _ADVICE.get(kind, _ADVICE[NEVER])
    times = "again and again" if kind == SAMPLED else count(int((lines == top).sum()), "time")
    counts = np.bincount(lines)
    frequent = np.flatnonzero(counts >= _MIN_SHARE_OF_WAITS * counts[top]).tolist()
    others = [place(evidence.process.lines[n]) for n in frequent if n != top]
    also = f" Change {', '.join(others[:4])} too, which also wait{'s' * (len(others) == 1)}."
    text = (
        f"{evidence.describe_idle(cost)} because {place(line)} {action} "
        f"{times}{quote(line)} The host cannot launch more work "
        f"while it waits. {advice}{also if others else ''}"
    )
    yield evidence.finding(KIND, cost, line, (int(edges[0]), int(edges[-1])), text)


def _time_in_recording(evidence: GpuEvidence, edges: Ints) -> Ints:
    """Return the idle time that recording the host's calls added between each pair of edges."""
    starts, ends = evidence.calls["start"], evidence.calls["end"]
    held_up_the_gpu = evidence.idle.within(starts, ends) >= RECORDING_NS
    return np.asarray(RECORDING_NS * np.histogram(ends[held_up_the_gpu], edges)[0])
