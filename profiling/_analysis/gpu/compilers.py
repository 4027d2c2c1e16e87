"""Recognises the compilers of GPU libraries in a Python stack, by the files that they run in."""

import functools
import re
from collections.abc import Sequence
from typing import Final, NamedTuple

from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent


class Compiler(NamedTuple):
    name: str
    code: str
    """A pattern for the "file:function" of the frames that it runs in."""
    once: str
    """Advice for a line that compiles once."""
    repeatedly: str
    """Advice for a line that compiles again and again."""


WARM_UP: Final = "Run it once before the part that you time."
NUMBA: Final = 2
COMPILERS: Final = (
    # torch.compile uses Triton, so it comes first.
    Compiler(
        "torch.compile",
        r"/torch/_dynamo/convert_frame\.py:|/torch/_inductor/(compile_fx|async_compile)\.py:",
        WARM_UP,
        "Give it inputs of the same shapes each time, or pass dynamic=True.",
    ),
    Compiler(
        "XLA",
        r"/jax/_src/compiler\.py:|/jax/_src/interpreters/(pxla\.py:(compile|lower_\w+)|mlir\.py:"
        r"|partial_eval\.py:trace_to_jaxpr)",
        WARM_UP,
        "Call jax.jit once, outside the loop, and give it arrays of the same shape each time.",
    ),
    Compiler(
        "Numba",
        r"/numba/(cuda/)?(core/)?(dispatcher\.py:(_compile_for_args|compile)|compiler\.py:"
        r"|codegen\.py:)",
        f"Use cache=True. Or {WARM_UP.lower()}",
        "Define the kernel once, outside the loop.",
    ),
    Compiler(
        "CuPy",
        r"/cupy/cuda/compiler\.py:|/cupyx/jit/_compile\.py:",
        f"CuPy keeps the result on disk for later runs. {WARM_UP}",
        "Pass the values that change as arguments, instead of writing them into the source.",
    ),
    Compiler(
        "Triton",
        r"/triton/(compiler/\w+\.py:(?!__getitem__|runner|launch_metadata|run$)"
        r"|runtime/(build\.py:|jit\.py:_do_compile|autotuner\.py:_bench))",
        f"Triton keeps the result on disk for later runs. {WARM_UP}",
        "Make the values that change ordinary arguments, instead of tl.constexpr.",
    ),
)
# These register Numba's own types and functions, and load compiled code from its cache.
_STARTS_NUMBA = (
    "/numba/core/base.py:refresh",
    "/numba/core/typing/context.py:refresh",
    "/numba/core/caching.py:load_overload",
)


def running_in(frames: Sequence[FrameEvent]) -> int:
    """Return the index in `COMPILERS` of the one that a stack is in, or `NEVER`."""
    running = [frame for frame in frames if frame.function != "<module>"]  # not being imported
    found = {_of_frame(frame.file, frame.function) for frame in running} - {NEVER}
    return min(found, default=NEVER)


def is_starting_numba(frames: Sequence[FrameEvent]) -> bool:
    """Tell whether a stack is in the part of Numba's work that remains with `cache=True`."""
    return any(f"{frame.file}:{frame.function}".endswith(_STARTS_NUMBA) for frame in frames)


@functools.lru_cache(maxsize=1 << 14)
def _of_frame(file: str, function: str) -> int:
    place = f"/{file}:{function}"  # In an imported trace, a path begins with its package's name.
    matches = (n for n, each in enumerate(COMPILERS) if re.search(each.code, place))
    return next(matches, NEVER)
