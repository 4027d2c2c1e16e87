"""Compares one figure across the executions of two profiles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from stardial.profiling._analysis.diff import noise
from stardial.profiling._analysis.diff.entries import Change, Repeats
from stardial.profiling._analysis.diff.slow_cores import LoopTimes, Times, at_full_speed

_Key = TypeVar("_Key")

Entries = Sequence[Mapping[str, Any] | None]
"""What each execution of one profile says about one thing, or `None` where it says nothing."""

_CHANCE = 0.05
# There are many lines, kernels and codelets, and each is tested in both directions.
_CHANCE_FOR_A_PART = 0.025
_MIN_SHARE_OF_ITSELF = 0.05
_MIN_SHARE_OF_RUN = 0.02
_AT_FULL_SPEED = "wall_ns", "makespan_ns", "total_ns"


class Pair(NamedTuple):
    """The whole program, or one line, kernel, codelet, worker or bus of it, in two profiles."""

    before: Entries
    after: Entries
    loops: LoopTimes | None = None
    """With these, the delay from slow cores is taken out of the total times."""

    def change(self, key: str, *, absent: int | None = 0) -> Change:
        """Compare the typical values. An execution without an entry counts as `absent`."""
        before, after, _ = self._values(key, absent)
        old, new = (noise.typical(values) if values else None for values in (before, after))
        percent = 100 * (new - old) / old if old and new is not None else None
        return Change(before=old, after=new, percent=percent)

    def repeats(self, key: str) -> Repeats:
        before, after, uncertainty = times = self._values(key, 0)
        repeats = Repeats(before=before, after=after, noise_percent=None, exceeds_noise=None)
        if noise.has_enough_repeats(before, after) and (old := noise.typical(before)):
            by_chance = noise.noise(before, after, _CHANCE)
            repeats["noise_percent"] = 100 * max(by_chance, uncertainty) / old
            repeats["exceeds_noise"] = _exceeds_noise(times, _CHANCE)
        return repeats

    def has_changed(self, key: str, run_time: int) -> bool | None:
        """Return whether a time changed by enough to matter, and by more than its noise."""
        change = self.change(key)
        least = max(_MIN_SHARE_OF_RUN * run_time, _MIN_SHARE_OF_ITSELF * (change["before"] or 0))
        if abs(growth(change)) <= least:
            return False
        if not noise.has_enough_repeats(self.before, self.after):
            return None
        before, after, uncertainty = self._values(key, 0)
        times = Times(before or [0] * len(self.before), after or [0] * len(self.after), uncertainty)
        return _exceeds_noise(times, _CHANCE_FOR_A_PART)

    def _values(self, key: str, absent: int | None) -> Times:
        before, after = _values(self.before, key, absent), _values(self.after, key, absent)
        if self.loops is None or key not in _AT_FULL_SPEED:
            return Times(before, after)
        return at_full_speed(before, after, self.loops)

    @property
    def sides(self) -> tuple[Entries, Entries]:
        return self.before, self.after

    @property
    def latest(self) -> Mapping[str, Any]:
        return next(entry for entry in (*self.after, *self.before) if entry is not None)


def pairs(
    whole: Pair, entries_of: Callable[[Any], Mapping[_Key, Mapping[str, Any]]]
) -> dict[_Key, Pair]:
    """Match the reports' entries by key. Those that only the earlier profile has come last."""
    before, after = ([entries_of(report) for report in reports] for reports in whole.sides)
    keys = dict.fromkeys(key for entries in (*after, *before) for key in entries)
    return {
        key: Pair(
            [each.get(key) for each in before], [each.get(key) for each in after], whole.loops
        )
        for key in keys
    }


def added_up(
    entries: Iterable[tuple[_Key, Mapping[str, Any]]], *figures: str
) -> dict[_Key, Mapping[str, Any]]:
    """Add up some figures of the entries that share a key. The rest comes from the first."""
    sums: dict[_Key, Mapping[str, Any]] = {}
    for key, entry in entries:
        if (first := sums.get(key)) is not None:
            known = [name for name in figures if None not in (first[name], entry[name])]
            entry = {**first, **{name: first[name] + entry[name] for name in known}}
        sums[key] = entry
    return sums


def growth(change: Change) -> int:
    return (change["after"] or 0) - (change["before"] or 0)


def _exceeds_noise(times: Times, chance: float) -> bool:
    before, after, uncertainty = times
    change = abs(noise.typical(after) - noise.typical(before))
    return change > uncertainty and noise.exceeds_noise(before, after, chance)


def _values(entries: Entries, key: str, absent: int | None) -> list[int]:
    if all(entry is None or entry.get(key) is None for entry in entries):
        return []
    values = (absent if entry is None else entry.get(key) for entry in entries)
    return [value for value in values if value is not None]
