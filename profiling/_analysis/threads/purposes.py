"""Works out from a thread's stack what its state means for the program.

The kernel sees the same futex whether a thread waits for the program's lock, for a future's result
or for a request, and the same `read` for a file and for an idle worker's pipe. The library function
that the user's line called tells them apart. If that is a C function, the line's own text does.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np

from stardial.profiling._analysis.gpu import compilers
from stardial.profiling._format import threads as states
from stardial.profiling._format.activity import STARDIAL_CODE, USER_CODE
from stardial.profiling._format.event_kind import NEVER
from stardial.profiling._format.events.process.frame import FrameEvent
from stardial.profiling._loading.arrays import Ints


class Code(IntEnum):
    """What a stack is running."""

    PROGRAM = auto()
    """The user's lines, and the libraries that they call for their work."""
    IMPORT = auto()
    COMPILER = auto()
    COORDINATION = auto()
    """Handing tasks to a pool or a runtime, and waiting for their results."""
    LISTENING = auto()
    """Waiting for a connection, a message or an event."""
    LOCK = auto()
    SEMAPHORE = auto()
    SUBPROCESS = auto()


class Purpose(IntEnum):
    """What a thread is doing in an interval."""

    COMPUTING = auto()
    """Running, collecting garbage, waiting for its GPU, or lacking only a core."""
    GIL = auto()
    OWN_LOCK = auto()
    """Waiting for one of the program's own locks, or for that of a log handler."""
    RESULTS = auto()
    """Waiting for other threads or processes to finish something."""
    REQUESTS = auto()
    """Waiting to be given something to do."""
    IO = auto()
    SLEEP = auto()
    OTHER = auto()
    """Waiting inside a library, or for something that the system does not show."""


# Patterns for a frame's "file:function". The outermost frame that matches one decides.
_LIBRARY_CODE = {
    Code.SUBPROCESS: r"/subprocess\.py:",
    Code.PROGRAM: r"/(http/client|urllib/request|ssl|ftplib|smtplib|imaplib)\.py:"
    r"|/(urllib3|httpcore|botocore)/",
    Code.LOCK: r"/(threading|multiprocessing/synchronize)\.py:__enter__$",
    Code.SEMAPHORE: r"/threading\.py:acquire$",
    Code.LISTENING: r"/queue\.py:get$|/threading\.py:wait(_for)?$|/socket\.py:accept$"
    r"|/(selectors|socketserver|http/server)\.py:|/multiprocessing/(queues|connection|synchronize)\.py:",
    Code.COORDINATION: r"/(threading|queue)\.py:|/concurrent/futures/|/multiprocessing/"
    r"|/joblib/(parallel|_parallel_backends|externals/loky)|/dask/(base|local|threaded)\.py:"
    r"|/distributed/(client|utils|deploy)",
}
# These call the program's code, so only the frames inside them say what it is doing.
_CALLS_A_BODY = re.compile(
    r"/workers/(_cpu|_cuda/worker)\.py:|/_tasks/nodes\.py:call$|/_probes/pools/timed_call\.py:"
    r"|/(threading|multiprocessing/process)\.py:run$"
)
# In a worker, these loop over the items of a chunk.
_RUNS_A_CHUNK = (
    "joblib/parallel.py",
    "dask/local.py",
    "multiprocessing/pool.py",
    "futures/process.py",
)
# Patterns for the text of a line that has called a C function.
_TAKES_A_LOCK = re.compile(r"^with\b|\.acquire\(")
_LISTENS = re.compile(r"\b(input|select|accept|poll|pause|sigwait|recvfrom)\(|\bstdin\b")
_TAKES_FROM_A_QUEUE = re.compile(r"\.get\b")


def code_of(frames: Sequence[FrameEvent]) -> Code:
    """Return the kind of code that a stack is running. `frames` has the innermost first."""
    if compilers.running_in(frames) != NEVER:
        return Code.COMPILER
    called = library_frames(frames)
    if any(frame.file.startswith("<frozen importlib") for frame in called):
        return Code.IMPORT
    if any(frame.owner == STARDIAL_CODE for frame in called):
        return Code.COORDINATION
    if len(called) < len(frames) and frames[len(called)].file.endswith("/timed_call.py"):
        called = [frame for frame in called if not frame.file.endswith(_RUNS_A_CHUNK)]
    found = (_code_of_frame(frame.file, frame.function) for frame in reversed(called))
    return next(filter(None, found), Code.PROGRAM)


def purposes_of(frames: Sequence[FrameEvent], code: Code) -> Ints:
    """Return the purpose of a thread that has this stack, for each state that it can be in."""
    text = (frames[0].text or "") if frames and frames[0].owner == USER_CODE else ""
    found = np.full(len(states.STATES), Purpose.OTHER, np.int8)
    blocked = [states.LOCK_WAIT, states.IO_WAIT, states.SLEEPING, states.UNKNOWN]
    if code == Code.COORDINATION:
        found[blocked] = Purpose.RESULTS
    elif code == Code.LISTENING or _LISTENS.search(text):
        found[blocked] = Purpose.REQUESTS
    elif code == Code.SEMAPHORE:  # Outside a `with` statement, it is usually a signal.
        caller = next((frame.text or "" for frame in frames if frame.owner == USER_CODE), "")
        found[blocked] = Purpose.OWN_LOCK if caller.startswith("with ") else Purpose.REQUESTS
    elif code not in (Code.IMPORT, Code.COMPILER):
        found[[states.IO_WAIT, states.SLEEPING]] = Purpose.IO, Purpose.SLEEP
        is_logging = bool(frames) and frames[0].file.endswith("/logging/__init__.py")
        if code == Code.LOCK or is_logging or _TAKES_A_LOCK.search(text):
            found[states.LOCK_WAIT] = Purpose.OWN_LOCK
        elif _TAKES_FROM_A_QUEUE.search(text):
            found[states.LOCK_WAIT] = Purpose.REQUESTS
    computing = [states.RUNNING, states.RUNNABLE, states.GARBAGE_COLLECTION, states.GPU_WAIT]
    found[computing] = Purpose.COMPUTING
    found[states.GIL_WAIT] = Purpose.GIL
    return found


def library_frames(frames: Sequence[FrameEvent]) -> list[FrameEvent]:
    """Return the frames inside the user's innermost line, or inside a task that has no line."""
    return list(itertools.takewhile(_is_called_by_the_program, frames))


def _is_called_by_the_program(frame: FrameEvent) -> bool:
    return frame.owner != USER_CODE and not _calls_a_body(frame.file, frame.function)


@functools.lru_cache(maxsize=1 << 14)
def _calls_a_body(file: str, function: str) -> bool:
    return bool(_CALLS_A_BODY.search(f"{file}:{function}"))


@functools.lru_cache(maxsize=1 << 14)
def _code_of_frame(file: str, function: str) -> Code | None:
    place = f"{file}:{function}"
    return next((code for code, each in _LIBRARY_CODE.items() if re.search(each, place)), None)
