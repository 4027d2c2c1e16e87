"""Describes copies between strided arrays in the terms of the GPU's copy engines."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stardial.workers._device import Array, Order

WIDEST_PITCH = (1 << 31) - 1


class Rows(NamedTuple):
    """`height` rows of `width` bytes, `pitch` bytes apart. One DMA request can copy these."""

    width: int
    height: int
    pitch: int


class Planes(NamedTuple):
    """A copy between two strided arrays, as one two-dimensional request for each of `offsets`."""

    width: int
    height: int
    target_pitch: int
    source_pitch: int
    offsets: list[tuple[int, int]]
    """Where each request begins in the target and in the source."""


def planes(like: Array, target: Sequence[int], source: Sequence[int]) -> Planes:
    """Plan a copy of an array shaped like `like`, given the strides on both sides."""
    # Each axis is its stride in the destination, its stride in the source, and its length.
    axes: list[tuple[int, int, int]] = []
    for dst, src, length in sorted(zip(target, source, like.shape, strict=True)):
        if length == 1:
            continue
        # An axis that begins where the one inside it ends, on both sides, is merged with it.
        if axes and (dst, src) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = (*axes[-1][:2], axes[-1][2] * length)
        else:
            axes.append((dst, src, length))
    width = like.itemsize
    if axes and axes[0][:2] == (width, width):  # The innermost axis is contiguous on both sides.
        width *= axes.pop(0)[2]
    # The longest axis whose strides can be pitches gives the rows of each request.
    usable = [axis for axis in axes if width <= min(axis[:2]) and max(axis[:2]) <= WIDEST_PITCH]
    row = max(usable, key=lambda axis: axis[2], default=(width, width, 1))
    if usable:
        axes.remove(row)
    steps = [[(n * dst, n * src) for n in range(length)] for dst, src, length in axes]
    offsets = [
        (sum(dst for dst, _ in each), sum(src for _, src in each))
        for each in itertools.product(*steps)
    ]
    return Planes(width, row[2], row[0], row[1], offsets)


def is_dense(like: Array, strides: Sequence[int]) -> bool:
    """Return whether an array with these strides fills its memory in C order."""
    step = like.itemsize
    for length, stride in zip(reversed(like.shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def in_order(host: Array, order: Order) -> Array:
    """Return a view of the array whose C order is the order of the device block."""
    return host.T if order == "F" else host


def rows(host: Array) -> Rows | None:
    """Describe the array's memory as evenly spaced rows, or return `None` if it is not."""
    width, height, pitch = host.itemsize, 1, 0
    for length, stride in zip(reversed(host.shape), reversed(host.strides), strict=True):
        if length == 1:
            continue
        if height == 1 and stride == width:
            width *= length
        elif height == 1 and stride > width:
            height, pitch = length, stride
        elif height > 1 and stride == height * pitch:
            height *= length
        else:
            return None
    return Rows(width, height, pitch or width)


def pieces(host: Array, limit: int) -> Iterator[Array]:
    """Split the array into views, in C order, of at most `limit` bytes or one element each."""
    if host.nbytes <= limit or host.ndim == 0:
        yield host
    elif step := limit // (host.nbytes // len(host)):
        for first in range(0, len(host), step):
            yield host[first : first + step]
    else:
        for index in range(len(host)):
            yield from pieces(host[index, ...], limit)
