"""The sampler and the callbacks that CUPTI calls, built from the C files in `native/`."""

API_CALLBACK: int
"""The address of the C function to subscribe with."""

CALLBACK_IDS: int
"""Every callback id is below this."""

# Flags for `set_call_flags`.
LAUNCHES: int
COPIES_FROM_SECOND_ARGUMENT: int
FORWARDED: int

def start(*functions: int) -> None:
    """Start logging, given the addresses of the CUPTI functions that `Cupti` in native.h lists.

    Activity records are enabled at the program's next call to CUDA, or by `set_enabled`.
    """

def set_enabled(enabled: bool, /) -> None: ...
def set_serial(serial: bool, /) -> None:
    """Choose between records of concurrent kernels, and records that make kernels run alone."""

def status() -> int | None:
    """Return CUPTI's status from enabling activity records, or `None` if that has yet to happen."""

def stop() -> None: ...
def set_call_flags(callback_id: int, flags: int, /) -> None:
    """Say what to do at a driver function: its kind of call plus one, or 0, and the flags."""

def set_forwarding(callback: int, /) -> None: ...
def take(forget_ids: bool, /) -> tuple[bytes, bytes, bytes, bytes, int, int, int, int]:
    """Empty the logs.

    Returns the operations, calls, samples and definitions; the numbers of dropped records and of
    unfinished operations; a bit for each device in the operations; and when the oldest buffer that
    CUPTI still has was requested. After `forget_ids`, every id is defined again before it is used.
    """

def start_sampling(period_ns: int, journals: tuple[bytes, ...], /) -> None:
    """Start the sampler, which appends to the files at these paths. Raises `OSError`."""

def stop_sampling() -> None:
    """Wait for the sampler to take a last round and end. Does nothing if it is not running."""

def sampling_error() -> int:
    """Return the errno with which writing to a journal failed, or 0."""

def set_thread_name(native_id: int, name: bytes, is_service: bool, /) -> None:
    """Have a thread's name put in the journals. A service thread is not sampled."""

def read_journal(path: bytes, position: int, /) -> bytes:
    """Return a file's bytes from `position` on, and free the room of those before it."""

def catch_sigterm() -> bool:
    """Catch the next SIGTERM. Returns False, and does nothing, unless that would have killed."""

def release_sigterm() -> None:
    """Undo `catch_sigterm`, as a fork does in the child."""

def await_sigterm(grace_ms: int, /) -> None:
    """Wait until SIGTERM is caught. The process dies of it `grace_ms` later."""
