"""The runtimes that `get` keeps for a program that has none, one for each number of workers."""

import contextlib
from collections.abc import Iterator

import dask

from stardial import Runtime
from stardial.profiling._base.locks import new_lock
from stardial.workers import _blas

_lock = new_lock()
_kept: dict[int | None, Runtime] = {}


def is_own(found: Runtime) -> bool:
    with _lock:
        return found in _kept.values()


@contextlib.contextmanager
def runtime(num_workers: int | None) -> Iterator[Runtime]:
    """Yield the kept runtime with that many workers, creating it if necessary.

    BLAS is limited to one thread only during the block, since the program never asked for a limit.
    """
    ncpu = num_workers or dask.config.get("num_workers", None)
    with _lock:
        kept = _kept.get(ncpu)
        if kept is None or kept._graph.closed is not None:
            kept = _kept[ncpu] = Runtime(ncpu, ncuda=0)
        # The limit passes from the runtime, which would keep it for good, to this block.
        holder = object()
        if len(kept.workers) > 1:
            _blas.limit(holder)
        _blas.restore(kept._components.pool)
    try:
        yield kept
    finally:
        _blas.restore(holder)
