"""Resolves a runtime's settings from its arguments, or else from the environment."""

from __future__ import annotations

import contextlib
import numbers
import operator
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, cast

import attrs

from stardial._api import summaries
from stardial._api.summaries import SummaryFile
from stardial._scheduling import choice
from stardial._scheduling.scheduler import Scheduler
from stardial.profiling._api import current
from stardial.profiling._base import environment
from stardial.profiling._base.environment import names_in
from stardial.profiling._probes.activity import opening
from stardial.profiling._probes.kernels import figures
from stardial.profiling._probes.preemption.watch import MODES
from stardial.profiling._recording import limit_setting

if TYPE_CHECKING:
    from stardial.profiling._probes.kernels.conf import Conf

MAX_WORKERS = 4096
PROBES = ("pcie", "energy", "stalls", "metrics", "nvtx")
_MAX_SUBMITTED = 2_000_000  # about a gigabyte of tasks
_PROBE_SHARE = 0.01


@attrs.frozen
class Settings:
    ncpu: int | None
    ncuda: int | None
    sched: str | Scheduler | None
    profiling: bool
    limit_cuda_mem: int | None
    """The limit in bytes, although users give it in MiB."""
    preemption: str
    trace: Path | None
    probes: tuple[str, ...]
    max_submitted: int
    check_access: bool
    probe_share: float
    stall_period: int
    conf: Conf | None
    counters: tuple[str, ...]
    summaries: dict[str, SummaryFile | None]
    """The summaries to write at shutdown, each with its file, or `None` for stderr."""

    def recorded(self) -> dict[str, object]:
        """Return the settings that are stored in a profile."""
        names = ("ncpu", "ncuda", "limit_cuda_mem", "preemption", "probes", "counters")
        sched = self.sched if isinstance(self.sched, str) else type(self.sched).__name__
        return {name: getattr(self, name) for name in names} | {"sched": sched}


def resolve(
    ncpu: int | None,
    ncuda: int | None,
    sched: str | Scheduler | None,
    profiling: bool | None,
    limit_cuda_mem: int | None,
    preemption: str | bool | None,
    trace: str | os.PathLike[str] | None,
    probes: str | Iterable[str] | None,
    counters: str | Iterable[str] | None,
    probe_share: float | None,
    max_submitted: int | None,
    check_access: bool | None,
) -> Settings:
    if profiling not in (None, True, False):
        raise TypeError(f"profiling must be True, False or None, not {profiling!r}")
    opening.settings()  # These raise if a setting is wrong.
    limit_setting.in_bytes()
    if trace is None:
        trace = next(reversed(current.recorded_paths), None)
    if profiling is None and (trace is not None or probes or counters):
        profiling = True
    if trace is None:
        trace = environment.path("TRACE")
    if counters is None:
        counters = environment.names("PROF_PAPI_EVENTS")
    mebibytes = _count("limit_cuda_mem", limit_cuda_mem, 1)
    return Settings(
        ncpu=_ncpu(ncpu),
        ncuda=_count("ncuda", ncuda, 0),
        sched=sched if isinstance(sched, Scheduler) else _choice("sched", sched, choice.NAMES),
        profiling=current.default_status() if profiling is None else bool(profiling),
        limit_cuda_mem=None if mebibytes is None else mebibytes << 20,
        preemption=_preemption(preemption),
        trace=None if trace is None else environment.as_path(trace),
        probes=_probes(probes),
        max_submitted=_count("limit_max_submitted_tasks", max_submitted, 1) or _MAX_SUBMITTED,
        check_access=bool(
            environment.switch("CHECK_ACCESS") if check_access is None else check_access
        ),
        probe_share=_probe_share(probe_share),
        stall_period=_stall_period(),
        conf=_conf(),
        counters=names_in(counters, "counters"),
        summaries=summaries.from_environment(),
    )


def _count(name: str, given: int | None, minimum: int) -> int | None:
    if given is None:
        return environment.count(name.upper(), minimum)
    try:
        count = operator.index(given)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {given!r}") from None
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}")
    return count


def _ncpu(given: int | None) -> int | None:
    ncpu = _count("ncpu", given, 0)
    if ncpu is None or ncpu <= MAX_WORKERS:
        return ncpu
    if given is None:
        raise environment.refuse("NCPU", f"at most {MAX_WORKERS}")
    raise ValueError(f"a runtime has at most {MAX_WORKERS} CPU workers, not {ncpu}")


def _choice(name: str, given: str | None, choices: Collection[str]) -> str | None:
    if given is None:
        return environment.choice(name.upper(), choices)
    if given not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {given!r}")
    return given


def _probes(given: str | Iterable[str] | None) -> tuple[str, ...]:
    listed = environment.names("PROBES") if given is None else given
    names = tuple(dict.fromkeys(name.lower() for name in names_in(listed, "probes")))
    if not set(names) <= set(PROBES):
        expected = f"a list of {', '.join(PROBES)}"
        if given is None:
            raise environment.refuse("PROBES", expected)
        raise ValueError(f"probes must be {expected}, not {given!r}")
    return names


def _probe_share(given: float | None) -> float:
    expected = "a fraction above 0 and at most 1"
    if given is not None:
        if not (isinstance(given, numbers.Real) and 0 < float(given) <= 1):
            raise ValueError(f"probe_share must be {expected}, not {given!r}")
        return float(given)
    if (text := environment.text("PROBE_SHARE")) is None:
        return _PROBE_SHARE
    with contextlib.suppress(ValueError):
        if 0 < (share := float(text.removesuffix("%")) / (100 if text[-1] == "%" else 1)) <= 1:
            return share
    raise environment.refuse("PROBE_SHARE", f"{expected}, or a percentage with %")


def _conf() -> Conf | None:
    if (path := environment.path("CONF_FILE")) is None:
        return None
    from stardial.profiling._probes.kernels import conf

    return conf.read(path)


def _stall_period() -> int:
    cycles = environment.count("STALL_PERIOD", 1)
    try:
        return figures.checked_period(cycles or figures.PERIOD)
    except ValueError:
        raise environment.refuse("STALL_PERIOD", "a power of two, from 32 to 2**31") from None


def _preemption(given: str | bool | None) -> str:
    if given is None and (environment.text("PREEMPTION") or "auto").lower() != "auto":
        given = environment.switch("PREEMPTION", "auto, on or off")
    if given in (True, False):
        return "on" if given else "off"
    return _choice("preemption", cast("str | None", given), MODES) or "auto"
