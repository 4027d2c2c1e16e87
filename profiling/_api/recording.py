"""`record`, which records a block of any program, and `flush`."""

import contextlib
import os
from collections.abc import Iterator

from stardial.profiling._api import current
from stardial.profiling._base import environment
from stardial.profiling._format import database
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.sampler import control
from stardial.profiling._recording import limit_setting, writer
from stardial.profiling._recording.process import SAMPLE_RATE, Share, is_recording_into


@contextlib.contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the whole process into a new profile, for the length of a `with` block.

    The profile gets every kernel, copy and memset with the line that made it, and the tasks of any
    runtime that is created inside the block. It replaces a profile at `path`; any other file there
    raises `ProfileError`. The end of the block waits briefly for GPU work that is still running.
    """
    path = environment.as_path(path).absolute()
    opening.settings()  # A wrong setting is an error before the old profile is gone.
    limit_setting.in_bytes()
    if not is_recording_into(path):
        with database.replacing(path):
            pass
    share = Share(path, SAMPLE_RATE, even_without_gpu=True)
    try:
        current.recorded_paths.append(path)
        control.announce_to_multiprocessing()
        yield
    finally:
        current.recorded_paths.remove(path)
        share.release()


def flush() -> None:
    """Write all that has ended so far to this process's profiles, so that `load` finds it.

    It waits for no task and no kernel, and only briefly for the callbacks of tasks that have ended.
    It does nothing if nothing records.
    """
    writer.flush_all()
