"""Creates the policy that a runtime's settings name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stardial._scheduling.idle_workers import IdleWorkers
from stardial._scheduling.policy import Policy
from stardial._scheduling.prefetch import Prefetcher
from stardial._scheduling.queues import CentralQueue, LocalQueues
from stardial._scheduling.scheduler import Scheduler
from stardial.profiling._accounting.accounts import Accounts
from stardial.profiling._base import machine
from stardial.profiling._base.clock import host_clock
from stardial.workers import Worker

if TYPE_CHECKING:
    from stardial._scheduling.perfmodel.models import Models

NAMES = ("dmda", "eager", "lws", "prio")


def default(gpus: int) -> str:
    return "dmda" if gpus else "prio"


def make(
    sched: str | Scheduler,
    workers: Sequence[Worker],
    gpus: Sequence[str],
    accounts: Accounts,
    idle_workers: IdleWorkers,
    prefetcher: Prefetcher,
) -> tuple[Policy, Models | None]:
    """Return the policy, and its performance models if it uses any."""
    if sched in ("eager", "prio"):
        return CentralQueue(use_priority=sched == "prio"), None
    if sched == "lws":
        return LocalQueues(idle_workers), None
    # These load SQLite, which the simple policies do not need.
    from stardial._scheduling.custom import Custom
    from stardial._scheduling.dmda import Dmda
    from stardial._scheduling.perfmodel import model_file
    from stardial._scheduling.perfmodel.models import Models

    real = accounts.clock is host_clock  # times from an injected clock are not kept
    models = Models([machine.processor(), *gpus], accounts, model_file.path() if real else None)
    if isinstance(sched, Scheduler):
        return Custom(sched, workers, models), models
    return Dmda(len(accounts.cpus), len(gpus), models, prefetcher), models
