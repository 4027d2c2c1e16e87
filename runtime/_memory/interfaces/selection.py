"""Works out which elements a slice or the parts of a partition select."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

Selection: TypeAlias = tuple[range | int, ...]
"""The positions that are taken on each axis. An integer also removes its axis."""
Cuts: TypeAlias = int | Sequence[int]
"""How to divide an axis: a number of parts, or the positions between parts."""

_MAX_PARTS = 1 << 20


def everything(shape: tuple[int, ...]) -> Selection:
    return tuple(map(range, shape))


def narrow(selection: Selection, key: Any, name: str) -> Selection:
    """Apply an index to what a selection has taken. `name` is for error messages."""
    keys = list(key) if type(key) is tuple else [key]
    axes = [n for n, taken in enumerate(selection) if type(taken) is range]
    ellipses = [n for n, each in enumerate(keys) if each is ...]
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis ('...')")
    if (given := len(keys) - len(ellipses)) > len(axes):
        raise IndexError(f"handle {name!r} has {len(axes)} axes, but {given} were indexed")
    if ellipses:
        keys[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (len(axes) - given)
    narrowed: list[Any] = list(selection)
    for axis, each in zip(axes, keys, strict=False):
        narrowed[axis] = _take(narrowed[axis], each, name)
    return tuple(narrowed)


def _take(positions: range, key: Any, name: str) -> range | int:
    if type(key) is slice:
        taken = positions[key]
        if taken.step < 0:
            raise ValueError(
                f"a slice of handle {name!r} cannot have a negative step; reverse it in the body"
            )
        if len(taken) > 1:
            return taken
        start = min(taken.start, positions.stop)
        return range(start, start + len(taken))
    if isinstance(key, bool) or not isinstance(key, int | np.integer):
        raise TypeError(
            f"handle {name!r} takes integers, slices and '...' as indices, not "
            f"{type(key).__name__}; apply that index in the body"
        )
    if not -len(positions) <= int(key) < len(positions):
        raise IndexError(
            f"index {key} is outside an axis of handle {name!r}, whose length is {len(positions)}"
        )
    return positions[int(key)]


def as_index(selection: Selection) -> Any:
    """Return the NumPy index. Its ellipsis keeps a result with no axes an array."""
    return *[slice(r.start, r.stop, r.step) if isinstance(r, range) else r for r in selection], ...


def starts(selection: Selection) -> tuple[int, ...]:
    return tuple([r.start if isinstance(r, range) else r for r in selection])


def bounding_box(selection: Selection) -> tuple[tuple[int, int], ...]:
    return tuple(
        [
            (r.start, r[-1] + 1 if r else r.start) if isinstance(r, range) else (r, r + 1)
            for r in selection
        ]
    )


def describe(selection: Selection) -> str:
    texts = [
        f"{r.start}:{r.stop}" + (f":{r.step}" if r.step > 1 else "")
        if isinstance(r, range)
        else str(r)
        for r in selection
    ]
    return f"[{','.join(texts)}]"


def grid(
    shape: tuple[int, ...], cuts: Sequence[Cuts], name: str
) -> tuple[tuple[int, ...], list[Selection]]:
    """Return the shape of a partition's grid of parts, and the parts in C order."""
    if len(cuts) > len(shape):
        raise ValueError(
            f"handle {name!r} has {len(shape)} axes, but {len(cuts)} counts were given"
        )
    given = [*map(_as_integers, cuts), *[1] * (len(shape) - len(cuts))]
    counts = tuple([each if isinstance(each, int) else len(each) + 1 for each in given])
    if min(counts, default=1) < 1:
        raise ValueError(f"each count must be at least 1, not {min(counts)}")
    if (total := math.prod(counts)) > _MAX_PARTS:
        raise ValueError(f"a partition has at most {_MAX_PARTS:,} parts, not {total:,}")
    ranges = [_ranges(length, each, name) for length, each in zip(shape, given, strict=True)]
    return counts, list(itertools.product(*ranges))


def _as_integers(cuts: Any) -> int | list[int]:
    if isinstance(cuts, list | tuple | range) or np.ndim(cuts) > 0:
        return [operator.index(each) for each in cuts]
    return operator.index(cuts)


def _ranges(length: int, cuts: int | list[int], name: str) -> list[range]:
    """Cut an axis as `np.array_split` does. Given a count, the first parts are the longer ones."""
    if isinstance(cuts, int):
        size, longer = divmod(length, cuts)
        edges = [part * size + min(part, longer) for part in range(cuts + 1)]
    else:
        edges = [0, *[cut + length if cut < 0 else cut for cut in cuts], length]
        if edges != sorted(edges):
            raise ValueError(
                f"the cuts of handle {name!r} must be in order, and within its length of {length}"
            )
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]
