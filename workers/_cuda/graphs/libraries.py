"""Points CuPy and PyTorch at the captured stream, and gives them memory pools for the graph alone.

A graph holds the addresses of a body's temporaries, which the body has freed by the time it
returns. In the library's own pool they would go to the next array that the program makes.
"""

import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from stardial.workers._cuda import views


class Pools:
    """The pools of one recorder. They are used for whichever libraries the program has loaded."""

    def __init__(self, index: int, numba_stream: Any) -> None:
        self._index = index
        self._stream = numba_stream
        self._cupy_pool: Any = None
        self.torch_pool: Any = None
        self._kept: dict[int, object] = {}

    @contextlib.contextmanager
    def in_use(self, cupy_allocator: Callable[[int], Any] | None) -> Iterator[None]:
        """Enter each library's stream and pool. `cupy_allocator` replaces CuPy's pool."""
        with contextlib.ExitStack() as stack:
            if (cupy := sys.modules.get("cupy")) is not None:
                stack.enter_context(self._for_cupy(cupy, cupy_allocator))
            if (torch := _torch_if_used()) is not None:
                stack.enter_context(self._for_torch(torch))
            yield

    @contextlib.contextmanager
    def _for_cupy(self, cupy: Any, allocator: Callable[[int], Any] | None) -> Iterator[None]:
        cuda, kept = cupy.cuda, self._kept

        def allocate(nbytes: int) -> Any:
            memory = cuda.Memory(nbytes)
            kept[id(memory)] = memory  # a pool frees its spare blocks when the GPU is full
            return cuda.MemoryPointer(memory, 0)

        self._cupy_pool = self._cupy_pool or cuda.MemoryPool(allocate)
        with (
            cuda.Stream.from_external(self._stream),
            cuda.using_allocator(allocator or self._cupy_pool.malloc),
        ):
            yield
        if "cupy.fft._cache" in sys.modules:  # a plan owns its work area, and may leave the cache
            kept.update({id(node.plan): node.plan for _, node in cupy.fft.config.get_plan_cache()})

    @contextlib.contextmanager
    def _for_torch(self, torch: Any) -> Iterator[None]:
        # These are the calls of torch.cuda.graph, which cannot recover from a failed capture.
        native, index = torch._C, self._index
        with torch.cuda.stream(views.torch_stream(int(self._stream), index)):
            is_new = self.torch_pool is None
            pool = self.torch_pool = self.torch_pool or torch.cuda.graph_pool_handle()
            end, release = native._cuda_endAllocateToPool, native._cuda_releasePool
            native._cuda_beginAllocateCurrentStreamToPool(index, pool)
            try:
                yield
            finally:
                end(index, pool)
                if is_new:
                    weakref.finalize(self, release, index, pool).atexit = False
                else:
                    release(index, pool)


@functools.cache
def prepare_torch(index: int, stream: int) -> None:
    """Make cuBLAS's workspaces for a stream, so that no body seems to keep them."""
    torch = sys.modules["torch"]
    with torch.cuda.stream(views.torch_stream(stream, index)):
        square = torch.ones(16, 16, dtype=torch.float32, device=f"cuda:{index}", requires_grad=True)
        # The backward pass runs on another thread, which has a workspace of its own.
        torch.addmm(square[0], square @ square, square).sum().backward()


@contextlib.contextmanager
def allocations(stream: int, torch_pool: Any = None) -> Iterator[Callable[[], dict[int, int]]]:
    """Give a block a function that returns what it has allocated for a stream and not yet freed.

    The function returns each allocation's size, by its address. It is much quicker if `torch_pool`
    names the only pool that PyTorch can use.
    """
    torch, cupy = _torch_if_used(), sys.modules.get("cupy")
    stream = (
        stream
        if torch is None
        else views.torch_stream(stream, torch.cuda.current_device()).cuda_stream
    )
    before, of_cupy = _torch_blocks(torch, stream, torch_pool), dict[int, int]()

    def look() -> dict[int, int]:
        return of_cupy | dict(_torch_blocks(torch, stream, torch_pool) - before)

    def alive() -> dict[int, int]:
        if not look():
            return {}
        gc.collect(1)
        return look()

    with _cupy_hook(cupy)(of_cupy) if cupy else contextlib.nullcontext():
        yield alive


def _torch_if_used() -> Any:
    cuda = getattr(torch := sys.modules.get("torch"), "cuda", None)
    return torch if cuda is not None and cuda.is_initialized() else None


def _torch_blocks(torch: Any, stream: int, pool: Any) -> set[tuple[int, int]]:
    return {
        (block["address"], block["size"])
        for segment in (torch.cuda.memory_snapshot(pool) if torch else ())
        if segment["stream"] == stream
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }


@functools.cache
def _cupy_hook(cupy: Any) -> Any:
    class Allocations(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = "stardial"

        def __init__(self, live: dict[int, int]) -> None:
            self._live = live

        def malloc_postprocess(self, mem_ptr: int, mem_size: int, **_: object) -> None:
            if mem_ptr:
                self._live[mem_ptr] = mem_size

        def free_postprocess(self, mem_ptr: int, **_: object) -> None:
            self._live.pop(mem_ptr, None)

    return Allocations
