"""Lets another process switch kernel metrics on and off, and read them, through files."""

import logging
import os
import threading
import time
from pathlib import Path

from stardial.profiling._base.files import temporary_file_in
from stardial.profiling._base.text import printable
from stardial.profiling._base.warn_once import WarnOnce
from stardial.profiling._format.kernels import names
from stardial.profiling._format.kernels.records import Launch
from stardial.profiling._probes.kernels import conf, figures
from stardial.profiling._probes.kernels.conf import Conf
from stardial.profiling._probes.kernels.figures import METRICS
from stardial.profiling._probes.kernels.unmeasured import UnmeasuredInstructions
from stardial.profiling._probes.poller import Poller

_LONGEST_WAIT = 1e6  # seconds; a lock cannot wait much longer


class LiveControl:
    """Polls the runtime file, and writes a log and a file for each measured launch."""

    def __init__(self, settings: Conf, warn_once: WarnOnce) -> None:
        self.metrics: frozenset[str] = frozenset()
        """The metrics that the runtime file currently requests."""
        self.unmeasured = UnmeasuredInstructions()
        """Skipped launches are noted here. The estimate is written out at each poll."""
        self._conf = settings
        self._warn_once = warn_once
        self._log = logging.Logger("stardial", logging.DEBUG if settings.verbose else logging.INFO)
        self._log.addHandler(logging.NullHandler())
        if settings.console_log_enabled:
            self._log_to(logging.StreamHandler())
        if settings.logfile is not None:
            try:
                self._log_to(logging.FileHandler(settings.logfile, "a", "utf-8", errors="replace"))
            except OSError as error:
                warn_once.warn(f"nothing is logged to {settings.logfile}: {error.strerror}")
        self._log.info("started with %s", printable(str(settings)))
        self._bad_lines: list[str] = []
        self._poller = None
        if settings.runtime_config_path or settings.measurements_output_dir:
            self._poll(last=False)
            interval = min(max(0.001, settings.runtime_config_polling_interval), _LONGEST_WAIT)
            self._poller = Poller("live control", interval, self._poll, self._failed)

    def stop(self) -> None:
        if self._poller is not None:
            self._poller.stop()
        for handler in self._log.handlers:
            handler.close()

    def publish(self, launch: Launch) -> None:
        """Log a launch's metrics, and write them to a new file in the output folder."""
        values = _in_the_agents_terms(launch)
        name = printable(launch.name if self._conf.mangled_names else names.demangled(launch.name))
        for figure, reason in launch.unavailable.items():
            if not figures.is_from_alternation(reason):
                self._log.warning("kernel %s has no %s: %s", name, figure, reason)
        if values:
            self._log.info("kernel %s: %s", name, " ".join(_lines(values)))
        if "divergence" not in self.metrics:
            # OneAgent never asks for this id, and drops all its measurements if it meets it.
            values.pop("divergence", None)
        self._write(values)

    def _write(self, values: dict[str, str]) -> None:
        if values and (folder := self._conf.measurements_output_dir) is not None:
            try:
                text = "".join(f"{line}\n" for line in _lines(values))
                self._log.debug("wrote %s", _write_measurement(folder, text))
            except OSError as error:
                self._warn(f"measurements are not written to {folder}: {error.strerror}")

    def _poll(self, last: bool) -> None:
        if estimate := self.unmeasured.take():
            self._log.info("launches that were not measured: about %d instructions", estimate)
            self._write({"instructions": str(estimate)})
        if self._conf.runtime_config_path is not None:
            self._read_requests(self._conf.runtime_config_path)

    def _read_requests(self, path: Path) -> None:
        bad_lines: list[str] = []
        metrics = conf.requested_metrics(path, os.getpid(), bad_lines.append)
        if bad_lines != self._bad_lines:  # warn once, and not at every poll
            self._bad_lines = bad_lines
            for problem in bad_lines[:10]:
                self._warn(f"skipped {problem}")
        if metrics != self.metrics:
            self._log.info("metrics: %s", ", ".join(m for m in METRICS if m in metrics) or "none")
            self.metrics = metrics

    def _failed(self, error: Exception) -> None:
        self.metrics = frozenset()
        self._warn(f"the runtime file is no longer read: {error}")

    def _warn(self, message: str) -> None:
        self._log.warning("%s", printable(message))
        self._warn_once.warn(printable(message))

    def _log_to(self, handler: logging.Handler) -> None:
        handler.setFormatter(
            logging.Formatter("%(asctime)s [%(process)d] %(levelname)s %(message)s")
        )
        self._log.addHandler(handler)


def _in_the_agents_terms(launch: Launch) -> dict[str, str]:
    """Return the launch's metrics by name, as OneAgent's own module defines and prints them."""
    shares = {name: getattr(launch, name) for name in METRICS[1:]}
    if launch.coalescence is not None:  # It counts the cache lines of each access, not sectors.
        lines = launch.counts.get("cache_lines")
        shares["coalescence"] = launch.counts["global_accesses"] / lines if lines else None
    values = {} if launch.instructions is None else {"instructions": str(launch.instructions)}
    return values | {name: f"{100 * n:.2f}" for name, n in shares.items() if n is not None}


def _lines(values: dict[str, str]) -> list[str]:
    return [f"{METRICS.index(name)}:{value}" for name, value in values.items()]


def _write_measurement(folder: Path, text: str) -> Path:
    """Create a new measurement file atomically, and return its path.

    The file is written under a temporary name without a "-", which the reader skips. It is then
    hard-linked to its final name, because a rename would replace an earlier file of that name.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with temporary_file_in(folder) as temporary:
        temporary.write_text(text, encoding="ascii")
        return _link_to_unused_name(temporary)


def _link_to_unused_name(file: Path) -> Path:
    timestamp = time.time_ns()
    while True:
        path = file.with_name(f"{os.getpid()}-{threading.get_native_id()}-{timestamp}")
        try:
            os.link(file, path)
        except FileExistsError:
            timestamp += 1
        else:
            return path
