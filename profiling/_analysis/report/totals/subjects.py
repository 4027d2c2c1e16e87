"""Which fields of the report's entries are kept as totals, and how two of each are combined."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

from stardial.profiling._format.threads import STATES
from stardial.profiling._format.totals import DETAIL_FROM, Figures, Key, Totals

Entry = Any
"""One of the `TypedDict`s of the report."""


class Subject(NamedTuple):
    figures: tuple[str, ...]
    key: tuple[str, ...] = ()
    """The fields that pick an entry. Without any, its place in the list does."""
    blank: Mapping[str, Any] = {}
    """The other fields of an entry that has no detail left. Its figures start at 0."""
    parts: tuple[str, ...] = ()
    """The fields that are lists of further entries."""


# A figure is added up, unless it is one of these.
LOWEST: Final = frozenset({"start_ns", "first_submit_ns"})
HIGHEST: Final = frozenset({DETAIL_FROM, "last_end_ns", "peak_bytes", "peak_bytes_per_second"})
LATEST: Final = frozenset({"median_ns", "p95_ns", "grid", "block"})
"""These describe a typical task or kernel. They come from the detail, if it has enough of them."""
_MIN_COUNT_FOR_LATEST = 10

_NONE_IF_INCOMPLETE = ("kernel_ns", "counters")
INCOMPLETE: Final = "incomplete."
"""Followed by a figure's name, it marks a sum of which a part was not measured."""

_LINE = "file", "line", "function", "text"
_COUNT_AND_TIME = "count", "total_ns"
_CODELETS = Subject(
    (*_COUNT_AND_TIME, "median_ns", "p95_ns", "instrumented_count", "instrumented_ns",
     "kernel_ns", "counters"),
    ("name", "kind"),
    {"gflops": None, "estimated_joules": None, "counters": {}},
)  # fmt: skip
_NO_TIME = dict.fromkeys(STATES, 0)

SUBJECTS: Final = {
    "workers": Subject(("task_count", "sleep", "kernel_ns")),  # The loader adds their states.
    "buses": Subject(("bytes", "count", "time_ns")),
    "links": Subject(("runtime_bytes", "link_bytes", "unexplained_bytes", "peak_bytes_per_second")),
    "energy": Subject(("joules",)),
    "codelets": _CODELETS,
    "task_waits": Subject(_COUNT_AND_TIME, ("name",)),
    "failures": Subject(("count",), ("name", "error")),
    "data": Subject(("bytes", "count"), ("name",)),
    "threads": Subject(
        ("start_ns", "total_ns", "states"),
        ("pid", "native_id", "name"),
        {"start_ns": None, "states": _NO_TIME, "unavailable": {}},
    ),
    "lines": Subject(("total_ns", "states", "gpu_ns"), _LINE, {"states": _NO_TIME}),
    "regions": Subject(_COUNT_AND_TIME, ("name",)),
    "memory": Subject(("peak_bytes",), ("pid",)),
    "gpu_memory": Subject(("peak_bytes",)),
    "gpus": Subject(
        ("kernel_count", "copy_count", "memset_count", "start_ns", "span_ns", "busy_ns", "states",
         "idle"),
        parts=("kernels", "copies"),
    ),
    "gpus.kernels": Subject(
        (*_COUNT_AND_TIME, "median_ns", "grid", "block"),
        ("name", "function"),
        {"grid": [0, 0, 0], "block": [0, 0, 0], "lines": []},
        ("lines",),
    ),
    "gpus.kernels.lines": Subject(_COUNT_AND_TIME, _LINE),
    "gpus.copies": Subject(
        (*_COUNT_AND_TIME, "bytes"), ("kind", "host_memory", "made_by", "in_tasks", *_LINE)
    ),
    "pools": Subject(
        ("instance_count", "task_count", "item_count", "failed_count", "cancelled_count",
         "active_ns"),
        ("kind", "max_workers", "file", "line"),
        parts=("workers", "codelets"),
    ),
    "pools.workers": Subject(("task_count", "total_ns", "states", "sleep")),
    "pools.codelets": _CODELETS,
}  # fmt: skip


def is_sum(figure: str) -> bool:
    field = figure.partition(".")[0]
    return not (field in LOWEST | HIGHEST | LATEST or figure.startswith(INCOMPLETE))


def combine(earlier: Figures, later: Figures) -> Figures:
    both = earlier | later
    for figure in earlier.keys() & later.keys():
        pair = earlier[figure], later[figure]
        if is_sum(figure):
            both[figure] = sum(pair)
        elif figure in LOWEST | HIGHEST:
            both[figure] = min(pair) if figure in LOWEST else max(pair)
    return both


def collect(totals: Totals, name: str, entries: Sequence[Entry], owner: Key = ()) -> None:
    """Put the figures of a list of entries into `totals`."""
    for place, entry in enumerate(entries):
        collect_entry(totals, name, entry, (*owner, *key_of(name, entry, place)))


def collect_entry(totals: Totals, name: str, entry: Entry, key: Key) -> None:
    figures: Figures = {}
    for figure, holder, index in _places(SUBJECTS[name], entry):
        if holder[index] is None and figure.startswith(_NONE_IF_INCOMPLETE):
            figures[INCOMPLETE + figure] = 1
        elif holder[index] is not None:
            figures[figure] = holder[index]
    found = totals.setdefault(name, {})
    found[key] = combine(found.get(key, {}), figures)
    for part in SUBJECTS[name].parts:
        collect(totals, f"{name}.{part}", entry[part], key)


def add(totals: Totals, name: str, entries: list[Entry], owner: Key = ()) -> None:
    """Add `totals` to a list of entries, and append those that have no detail left."""
    subject = SUBJECTS[name]
    known = {key_of(name, entry, place): entry for place, entry in enumerate(entries)}
    for key in totals.get(name, {}):
        if key[: len(owner)] != owner:
            continue
        own = key[len(owner) :]
        if own not in known and subject.key:
            known[own] = _blank_entry(subject, own)
            entries.append(known[own])
        if own in known:
            add_to_entry(totals, name, known[own], key)
    if subject.key:  # The detail alone may put an operation under a key that it never had.
        entries[:] = [entry for entry in entries if entry.get("count") != 0]


def _blank_entry(subject: Subject, key: Key) -> Entry:
    identity = dict(zip(subject.key, key, strict=True))
    return identity | dict.fromkeys(subject.figures, 0) | copy.deepcopy(dict(subject.blank))


def add_to_entry(totals: Totals, name: str, entry: Entry, key: Key) -> None:
    subject, figures = SUBJECTS[name], totals.get(name, {}).get(key, {})
    count = entry.get("count", 0)
    if "counters" in entry and not count:
        named = (figure.partition("counters.") for figure in figures)
        entry["counters"] = {event: 0 for _, found, event in named if found}
    if "total_ns" in figures and entry.get("states", {}) is None:  # No sample is left.
        entry["states"] = dict(_NO_TIME)
    for figure, holder, index in _places(subject, entry):
        value, field = holder[index], figure.partition(".")[0]
        if INCOMPLETE + figure in figures:
            holder[index] = None
        elif figure not in figures:
            continue
        elif field in LATEST:
            if count < _MIN_COUNT_FOR_LATEST:
                holder[index] = figures[figure]
        elif value is not None:
            holder[index] = combine({figure: figures[figure]}, {figure: value})[figure]
        elif field not in _NONE_IF_INCOMPLETE and figure not in entry.get("unavailable", ()):
            holder[index] = figures[figure]
    for causes in (entry[field] for field in ("sleep", "idle") if field in subject.figures):
        _remove_negative_times(causes)
    if count and entry.get("estimated_joules") is not None:
        entry["estimated_joules"] *= entry["count"] / count
    for part in subject.parts:
        add(totals, f"{name}.{part}", entry[part], key)
        if SUBJECTS[f"{name}.{part}"].key:
            entry[part].sort(key=lambda each: -each["total_ns"])


def _remove_negative_times(causes: dict[str, int]) -> None:
    """Raise any negative time to zero, at the expense of the cause that has the most.

    Later events can give time another cause than the one that it had when it was subtracted.
    """
    while (deficit := min(causes.values())) < 0 <= sum(causes.values()):
        causes[min(causes, key=causes.__getitem__)] = 0
        causes[max(causes, key=causes.__getitem__)] += deficit


def key_of(name: str, entry: Entry, place: int = 0) -> Key:
    return tuple(entry[field] for field in SUBJECTS[name].key) or (place,)


def _places(subject: Subject, entry: Entry) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name of each figure of an entry, what holds it, and its key or index in that."""
    for field in subject.figures:
        if isinstance(value := entry[field], dict | list):
            indices = value if isinstance(value, dict) else range(len(value))
            yield from ((f"{field}.{index}", value, index) for index in indices)
        else:
            yield field, entry, field
