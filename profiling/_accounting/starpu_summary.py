"""The worker and bus summaries, in the layout that scripts written for StarPU 1.4 parse."""

from collections.abc import Iterable, Iterator, Sequence

from stardial.profiling._accounting.info import BusInfo
from stardial.profiling._accounting.readings import Lifetime
from stardial.profiling._format.states import (
    CALLBACK,
    COMPILING,
    EXECUTING,
    OVERHEAD,
    PREEMPTED,
    SCHEDULING,
    SLEEPING,
    UNMEASURED,
    WAITING,
)

_FENCE = "#" + "-" * 21
_CYCLE_FIELDS = "used_cycles", "stall_cycles"
_MB = 1024**2
_GB = 1024**3
_PARTS = {
    "executing:": (EXECUTING,),
    "callback:": (CALLBACK,),
    "waiting:": (WAITING, PREEMPTED),
    "sleeping:": (SLEEPING,),
    "scheduling:": (SCHEDULING,),
    "overhead": (OVERHEAD, COMPILING),  # StarPU has no colon here.
}


def worker_summary(workers: Sequence[Lifetime], enabled: bool) -> str:
    """Return the summary. As in StarPU, it has only task counts if profiling has been off."""
    together = [sum(column) for column in zip(*(w.totals for w in workers), strict=True)]
    timed = enabled or any(together[:UNMEASURED])
    lines = ["Worker stats:"]
    for worker in workers:
        lines += [f"{worker.name:32}", f"\t{worker.tasks} task(s)"]
        if timed:
            lines += _figures(worker)
    if not timed:
        return _fenced(lines)
    lines += ["", f"Global time split: {_split(together, shares=True)}"]
    return _fenced(lines) + "".join(f"# {note}\n" for each in workers for note in _notes(each))


def _figures(worker: Lifetime) -> Iterator[str]:
    yield f"\ttime split: {_split(worker.totals, shares=False)}"
    # StarPU's states can overlap, and this line gives each in full. Stardial's never do.
    *states, _overhead = _parts(worker.totals).items()
    yield f"\tall time: {' '.join(f'{label} {_ms(ns)}' for label, ns in states)}"
    if any(worker.cycles.values()):
        used, stalled = ((worker.cycles.get(field) or 0) // 10**6 for field in _CYCLE_FIELDS)
        yield f"\t{used} Mcy {stalled} Mcy stall"
    if worker.energy:
        yield f"\t{worker.energy:f} J consumed"
    if worker.flops:  # These are counted while profiling is off too.
        yield f"\t{_ratio(worker.flops, sum(worker.totals)):f} GFlop/s\n"


def _notes(worker: Lifetime) -> Iterator[str]:
    """Yield what StarPU's layout has no place for."""
    name, totals, unwatched = worker.name, worker.totals, worker.unwatched
    if unwatched or totals[PREEMPTED] or totals[COMPILING]:
        preempted = "n/a" if unwatched else _ms(totals[PREEMPTED])
        yield f"{name}, of which: preempted {preempted}, compiling {_ms(totals[COMPILING])}"
    if unwatched:
        yield f"{name}: preemption was not measured: {unwatched}"
    for field in _CYCLE_FIELDS:
        if any(worker.cycles.values()) and worker.cycles.get(field) is None:
            yield f"{name}: {field} was not counted, and shows as 0"


def bus_summary(buses: Iterable[tuple[str, BusInfo]]) -> str:
    lines = ["Data transfer stats:"]
    total = 0
    for name, info in buses:
        nbytes, count = info.transferred_bytes, info.transfer_count
        total += nbytes
        lines.append(
            f"\t{name}\t{nbytes / _GB:.4f} GB"
            f"\t{_ratio(nbytes / _MB, info.total_time.seconds):.4f} MB/s"
            f"\t(transfers : {count} - avg {_ratio(nbytes / _MB, count):.4f} MB)"
        )
    lines.append(f"Total transfers: {total / _GB:.4f} GB")
    return _fenced(lines)


def _fenced(lines: list[str]) -> str:
    return "\n".join(["", _FENCE, *lines, _FENCE, ""])


def _parts(totals: Sequence[int]) -> dict[str, int]:
    return {label: sum(totals[state] for state in states) for label, states in _PARTS.items()}


def _split(totals: Sequence[int], shares: bool) -> str:
    whole = sum(totals[:UNMEASURED])
    parts = []
    for label, ns in _parts(totals).items():
        share = f" ({_ratio(100 * ns, whole):.2f}%)" if shares else ""
        parts.append(f"{label} {_ms(ns)}{share}")
    return f"total {_ms(whole)} = {' + '.join(parts)}"


def _ms(ns: int) -> str:
    return f"{ns / 1e6:.2f} ms"


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
