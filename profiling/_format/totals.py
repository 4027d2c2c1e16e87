"""The totals that stand in for the detail which was dropped to keep a profile within its limit.

Each belongs to a run or to a process's recording. Its *subject* is a list in the report, its *key*
picks an entry of that list, and its *figures* are named like that entry's fields. A field inside a
field is named like `states.running`. Instants count from the start of the recording.
"""

from typing import Any, Final, TypeAlias

Key: TypeAlias = tuple[Any, ...]
Figures: TypeAlias = dict[str, float]
Totals: TypeAlias = dict[str, dict[Key, Figures]]
"""By subject, and then by key."""

TABLES: Final = {"run": "run_totals", "process": "process_totals"}
"""By the name of their first column."""

RECORDING: Final = "recording"
"""The subject of the figures of the whole run or process. Its one key is `()`."""
DETAIL_FROM: Final = "detail_from_ns"
"""A figure of `RECORDING`: nothing that ended after this instant has been dropped."""

_Text: TypeAlias = str | None
_Number: TypeAlias = int | None

KEYS: Final[dict[str, Any]] = {
    RECORDING: tuple[()],
    "workers": tuple[int],  # its place among the run's
    "buses": tuple[int],
    "links": tuple[int],
    "energy": tuple[int],
    "codelets": tuple[str, str],  # name and kind
    "task_waits": tuple[str],
    "failures": tuple[str, str],  # codelet and error
    "data": tuple[str],
    "threads": tuple[int, int, str],  # pid, native id and name
    "lines": tuple[_Text, _Number, str, _Text],  # file, line, function and text
    "regions": tuple[str],
    "memory": tuple[int],  # pid
    "gpu_memory": tuple[int],  # device
    # The key of a nested list begins with that of its owner.
    "gpus": tuple[int],  # device
    "gpus.kernels": tuple[int, str, str],  # name and function
    "gpus.kernels.lines": tuple[int, str, str, _Text, _Number, str, _Text],
    # The fields of a `CopyEntry`, from `kind` to `text`.
    "gpus.copies": tuple[int, str, _Text, str, bool, _Text, _Number, _Text, _Text],
    "pools": tuple[str, int, _Text, _Number],  # kind, size, file and line
    "pools.workers": tuple[str, int, _Text, _Number, int],
    "pools.codelets": tuple[str, int, _Text, _Number, str, str],
}
"""The type of each subject's keys."""

FRACTIONAL: Final = frozenset({"joules", "peak_bytes_per_second"})
"""All other figures are whole numbers."""
