"""Runs clean-ups in a child of `multiprocessing`, which exits without running `atexit`."""

import sys
from collections.abc import Callable
from typing import Any


def at_child_exit(function: Callable[[], None], priority: int) -> Any:
    """Have a function called when this process exits, if it is such a child.

    A higher priority runs first. Returns a finaliser that can be cancelled, or else `None`.
    """
    util = sys.modules.get("multiprocessing.util")
    if util is None or sys.modules["multiprocessing"].parent_process() is None:
        return None
    return util.Finalize(None, function, exitpriority=priority)
