"""Warnings that are given only once, most of them about figures that cannot be measured."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from stardial.profiling._base.errors import ProbeUnavailable

_log = logging.getLogger("stardial")


class WarnOnce:
    """Logs one warning for each cause, however many figures that cause affects."""

    def __init__(self) -> None:
        self._causes: dict[str, object] = {}

    def not_measured(self, what: str, error: BaseException) -> str:
        """Warn that `what` is not measured. Returns the reason, to store in place of the figure."""
        reason, root = str(error) or repr(error), error
        while isinstance(root.__cause__, ProbeUnavailable):
            root = root.__cause__
        self.warn(f"{what} is not measured: {reason}", cause=str(root))
        return reason

    @contextmanager
    def catching(self, what: str) -> Iterator[None]:
        """Turn any exception in the block into a warning that `what` is not measured."""
        try:
            yield
        except Exception as error:
            self.not_measured(what, error)

    def warn(self, message: str, cause: str = "") -> None:
        token = object()
        if self._causes.setdefault(cause or message, token) is token:
            _log.warning("stardial: %s", message)
