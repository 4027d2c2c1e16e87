"""The record that a rule yields."""

from typing import NamedTuple

import attrs

from stardial.profiling._loading.run import Ints, Run


class Tasks(NamedTuple):
    """Some tasks of a runtime or a pool. All of them ran."""

    run: Run
    rows: Ints


@attrs.frozen(kw_only=True)
class Finding:
    kind: str
    """The public name of the cause, such as "serial_chain"."""
    cost_ns: float
    """An estimate of the wall-clock time that the run would save if the cause went away."""
    message: str
    """What happened, with figures, and what to change, in words for the user."""
    file: str | None = None
    """With `line`, the user's line to change."""
    line: int | None = None
    start_ns: int = 0
    """With `end_ns`, a stretch on the profile's clock that shows the cause."""
    end_ns: int = 0
    tasks: Tasks | None = attrs.field(default=None, eq=False)
    """The tasks that it is about, which the page highlights."""
    codelet: str | None = None
    """The name of the codelet that the cure applies to. Its definition becomes the line."""
