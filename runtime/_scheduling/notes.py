"""What the policies that use performance models remember about each job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stardial._tasks.nodes import Job, SchedulerNotes

if TYPE_CHECKING:
    from stardial._scheduling.perfmodel.models import Footprint, Models


class ModelNotes(SchedulerNotes):
    __slots__ = ("cost", "counted", "footprint", "node", "trial")

    def __init__(self, footprint: Footprint | None) -> None:
        self.footprint = footprint
        """The job's entry in the performance models, if it has one."""
        self.trial: Footprint | None = None
        """The entry that the job is calibrating, if it was placed for that purpose."""
        self.cost = 0.0
        """Its predicted time in nanoseconds, or 0 if that is unknown."""
        self.node = -1
        """The memory node of the worker that has taken it, or -1."""
        self.counted = False
        """Whether it is counted in the `gpu_uses` of its data."""


def attach_notes(job: Job, models: Models) -> ModelNotes:
    job.notes = notes = ModelNotes(footprint_of(job, models))
    return notes


def footprint_of(job: Job, models: Models) -> Footprint | None:
    code = job.submission.code
    return None if code is None else models.footprint_of(job.name, code, job.accesses)


def notes_of(job: Job) -> ModelNotes:
    notes = job.notes
    assert isinstance(notes, ModelNotes)
    return notes


def learn_from(job: Job, notes: ModelNotes, models: Models) -> None:
    """Add a job's time to the models, unless it failed or a probe slowed it down."""
    if job.timing is None or job.error is not None or notes.footprint is None:
        return
    if job.probed is None or not job.probed.instrumented:
        models.record_task(notes.footprint, job.timing)
