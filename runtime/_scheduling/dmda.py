"""The `dmda` policy: each job runs where it is predicted to finish first, copies included.

The policy chooses between memory nodes: node 0 is all the CPU workers, and node n + 1 is GPU n. It
chooses as late as possible. Similar jobs wait in one group, whose preferred node is the quickest
for them. A worker takes the jobs that prefer its node, by priority. If there are none, it steals a
job that it would finish before the preferred node has cleared its backlog. Among such jobs it takes
the one at which it is least bad.

    gemm: 350 ms on a core, 0.4 ms on the GPU. A core takes one only while 900 others are waiting.

Calibration. A codelet starts on the GPU and stays there until it has run twice, since the first run
may include a library's start-up. Its time on a core is then guessed, from its flops if it has any
and otherwise pessimistically. The cores run one task as a trial only if that is cheap: the guess is
short, or shorter than the GPU's backlog, or small beside what the codelet has cost so far.

When a node's tasks stop ending, its backlog is taken to grow with the time. So no job waits for
ever behind a task that was mispredicted or is blocked.

The cost of a decision does not grow with the number of shapes or codelets. Beyond a few groups,
jobs of similar sizes share one. A measurement changes its own group's plan at once, and the plans
of the other groups, which it affects only through regressions, after a few more tasks.
"""

import math
from typing import Final

from stardial._scheduling.notes import ModelNotes, attach_notes, footprint_of, learn_from, notes_of
from stardial._scheduling.perfmodel.estimates import MIN_SAMPLES, UNKNOWN
from stardial._scheduling.perfmodel.models import Footprint, Models
from stardial._scheduling.policy import Policy
from stardial._scheduling.prefetch import Prefetcher
from stardial._scheduling.queues import JobQueue
from stardial._tasks.nodes import READY, Job
from stardial.profiling._accounting.bus_account import HOST

_NEVER: Final = math.inf
_SHORT_TASK: Final = 10e6  # nanoseconds, as are all times here
_GUESSED_CORE_SLOWDOWN: Final = 100.0  # against the GPU, for a codelet that declares no flops
_CORE_FLOPS: Final = 20.0  # what a core is assumed to do in a nanosecond
_MIN_SPENT_PER_TRIAL: Final = 20.0  # a trial may add a twentieth to what the codelet has cost
_MAX_SLOWDOWN_FOR_TRIAL: Final = 200.0  # a core that is guessed to be slower than this gets none
_MAX_SLOWDOWN_BY_FLOPS: Final = 8.0  # the same limit, for a guess that comes from flops
_STEAL_MARGIN: Final = 1.1
_LAUNCH_TIME: Final = 50e3  # a GPU worker's own time for a task
_UNTIMED_CORE_COST: Final = 2e9  # so that a core tries a task that was never timed behind this wait
_MAX_GROUPS: Final = 32
_MAX_GROUPS_OF_A_CODELET: Final = 8  # its further shapes are grouped by size
_PLANS_PER_TASK: Final = 4  # so with this many groups or fewer, no plan is ever out of date


class _Node:
    """The workers of one memory node, and their backlog."""

    def __init__(self, index: int, mask: int, workers: int) -> None:
        self.index = index
        self.mask = mask
        self.workers = max(1, workers)
        self.own = JobQueue(mask)
        """The jobs that can run nowhere else."""
        self.queued = 0.0
        """The predicted time of those jobs."""
        self.running = 0.0
        """The predicted time of the `taken` jobs, which have started and not ended."""
        self.taken = 0
        self.untimed = 0
        """How many of the taken jobs have no prediction."""
        self.overdue = 0.0
        """For how long all its workers have been busy without any task ending."""
        self.progressed = False


class _Group:
    """Ready jobs with similar costs, which more than one node could run."""

    def __init__(
        self, key: object, mask: int, footprint: Footprint, transfer_times: list[float]
    ) -> None:
        self.key = key
        self.queue = JobQueue(mask)
        self.footprint = footprint
        self.transfer_times = transfer_times
        """The time to copy a job's data to each node."""
        self.costs = [_NEVER] * len(transfer_times)
        """The time of a job on each node, copies included."""
        self.preferred = 0
        self.timed = False
        """Whether the cost on the preferred node is known."""
        self.trial = -1
        """The node whose cost is only a guess, or -1."""


class Dmda(Policy):
    def __init__(self, ncpu: int, ncuda: int, models: Models, prefetcher: Prefetcher) -> None:
        super().__init__(tracks_jobs=True)
        self._models = models
        self._prefetcher = prefetcher
        self._ncpu = ncpu
        self._nodes = [_Node(HOST, (1 << ncpu) - 1, ncpu)]
        self._nodes += [_Node(1 + n, 1 << (ncpu + n), 1) for n in range(ncuda)]
        self._groups: dict[object, _Group] = {}
        self._version = -1
        """The version of the models when all the groups were last planned."""
        self._plans_allowed = 0
        """All the groups are planned again only when there are no more of them than this."""

    def submitted(self, job: Job) -> None:
        self._prefetcher.submitted(job, attach_notes(job, self._models))

    def shapes_known(self, job: Job) -> None:
        notes_of(job).footprint = footprint_of(job, self._models)

    def push(self, job: Job) -> None:
        notes = notes_of(job)
        footprint = notes.footprint
        if notes.node >= 0:  # a worker has taken it and could not run it
            self._stop_counting(notes)
        for node in self._nodes:
            if job.mask == node.mask:
                notes.cost = _measured_cost(footprint, node.index)
                node.queued += notes.cost
                node.own.push(job)
                break
        else:
            assert footprint is not None
            group = self._group_of(job, footprint)
            group.queue.push(job)
            self._groups[group.key] = group
            node = self._nodes[group.preferred]
        if node.index != HOST and node.taken:
            self._prefetcher.prefetch(job, node.index)

    def pop(self, worker_bit: int) -> Job | None:
        if self._groups:
            self._replan()
        gpu = worker_bit.bit_length() - self._ncpu
        node = self._nodes[gpu if gpu > 0 else HOST]
        best: _Group | None = None
        queue = node.own
        for group in self._groups.values():
            if group.preferred == node.index and (not queue.size or group.queue.goes_before(queue)):
                best, queue = group, group.queue
        if queue.size:
            job = queue.pop()
        elif (best := self._to_steal(node)) is not None:
            job = best.queue.pop_last()
        else:
            return None

        notes = notes_of(job)
        if best is None:
            node.queued = node.queued - notes.cost if queue.size else 0.0
        else:
            notes.cost = best.costs[node.index] if best.timed else 0.0
            if not best.queue.size:
                del self._groups[best.key]
        if job.state == READY:
            self._start_counting(notes, node)
            if best is not None and best.trial == node.index and notes.footprint is not None:
                notes.footprint.series[node.index].on_trial = True
                best.footprint.series[node.index].on_trial = True
                notes.trial = best.footprint
                self._replan_after(notes)
        return job

    def takes_early(self, job: Job, worker_bit: int) -> bool:
        notes, node = notes_of(job), self._nodes[worker_bit.bit_length() - self._ncpu]
        footprint = notes.footprint
        if notes.node >= 0:  # it was taken early before, and withdrawn
            self._stop_counting(notes)
        if job.mask == node.mask or footprint is None:
            notes.cost = _measured_cost(footprint, node.index)
        else:
            group = self._group_of(job, footprint)
            if group.preferred != node.index or not group.timed:
                return False
            notes.cost = group.costs[node.index]
        self._start_counting(notes, node)
        return True

    def workers_with_work(self) -> int:
        mask, can_steal = 0, len(self._groups) > 0
        if can_steal:
            self._replan()
        for group in self._groups.values():
            mask |= self._nodes[group.preferred].mask
        for node in self._nodes:
            if node.own.size or (
                can_steal and not mask & node.mask and self._to_steal(node) is not None
            ):
                mask |= node.mask
        return mask

    def finished(self, job: Job) -> None:
        notes, version = notes_of(job), self._models.version
        learn_from(job, notes, self._models)
        if notes.trial is None and version != self._models.version:
            self._replan_after(notes)
        if notes.node >= 0:
            self._stop_counting(notes)
        self._plans_allowed += _PLANS_PER_TASK
        self._prefetcher.finished(job, notes)

    def tick(self, elapsed: float) -> None:
        self._plans_allowed = len(self._groups)
        for node in self._nodes:
            stalled = node.taken >= node.workers and not node.progressed
            # A codelet's first time on a GPU may take seconds, and says nothing of the next.
            weight = 0.1 if node.untimed and node.index != HOST else 1.0
            node.overdue = node.overdue + weight * elapsed if stalled else 0.0
            node.progressed = False

    def _start_counting(self, notes: ModelNotes, node: _Node) -> None:
        notes.node = node.index
        node.running += notes.cost
        node.taken += 1
        node.untimed += notes.cost == 0

    def _stop_counting(self, notes: ModelNotes) -> None:
        """Remove a job from the backlog of the node that took it."""
        node = self._nodes[notes.node]
        node.taken -= 1
        node.untimed -= notes.cost == 0
        node.running = node.running - notes.cost if node.taken else 0.0
        node.progressed, node.overdue = True, 0.0
        if notes.trial is not None and notes.footprint is not None:
            notes.trial.series[notes.node].on_trial = False
            notes.footprint.series[notes.node].on_trial = False
            self._replan_after(notes)
            notes.trial = None
        notes.node = -1

    def _group_of(self, job: Job, footprint: Footprint) -> _Group:
        """Return the job's group, creating it if necessary.

        The time of a copy is divided among all the tasks that will use it. Otherwise no single task
        would justify the copy, and the data would never move.
        """
        transfer_times = [0.0] * len(self._nodes)
        for data, mode in job.accesses.items():
            if mode.reads:
                uses, owner = float(max(1, data.gpu_uses)), data.owner
                if owner is not None:  # the tasks on its array are taken to be spread evenly
                    uses = max(1.0, owner.gpu_uses * data.nbytes / max(1, owner.nbytes))
                for node in range(len(transfer_times)):
                    transfer_times[node] += self._models.transfer_time(data, node) / uses
        # Copies count as alike within a factor of two, and as free below 16 us.
        key: object = (
            footprint,
            job.mask,
            *[(int(time) >> 14).bit_length() for time in transfer_times],
        )
        if key not in self._groups and self._has_many_groups(footprint):
            key = footprint.size_models[HOST], job.mask, footprint.size.bit_length()
        if key not in self._groups and len(self._groups) >= 2 * _MAX_GROUPS:
            key = job.mask
        group = self._groups.get(key)
        if group is None:
            group = _Group(key, job.mask, footprint, transfer_times)
            self._plan(group)
        return group

    def _has_many_groups(self, footprint: Footprint) -> bool:
        if len(self._groups) >= _MAX_GROUPS:
            return True
        model, count = footprint.size_models[HOST], 0
        for group in self._groups.values():
            count += group.footprint.size_models[HOST] is model
        return count >= _MAX_GROUPS_OF_A_CODELET

    def _replan(self) -> None:
        allowed = max(self._plans_allowed, _PLANS_PER_TASK)
        if self._version != self._models.version and len(self._groups) <= allowed:
            for group in self._groups.values():
                self._plan(group)
            self._version, self._plans_allowed = self._models.version, 0

    def _replan_after(self, notes: ModelNotes) -> None:
        """Plan again the groups whose own series a job has changed."""
        for group in self._groups.values():
            if group.footprint is notes.footprint or group.footprint is notes.trial:
                self._plan(group)

    def _plan(self, group: _Group) -> None:
        """Compute a group's cost on each node, and choose its preferred node."""
        footprint, costs = group.footprint, group.costs
        untimed = gpu = -1
        for node in self._nodes:
            index = node.index
            costs[index] = _NEVER
            if index != HOST and group.queue.mask & node.mask:
                time = footprint.time(index)
                if time == UNKNOWN or footprint.series[index].count == 1:
                    untimed = index
                else:
                    running = time / self._models.shares[index]
                    costs[index] = running + _LAUNCH_TIME + group.transfer_times[index]
                    gpu = index if gpu < 0 or costs[index] < costs[gpu] else gpu
        group.timed, group.trial = untimed < 0, -1
        group.preferred = gpu if group.timed else untimed
        if group.queue.mask & self._nodes[HOST].mask:
            self._plan_for_cores(group)

    def _plan_for_cores(self, group: _Group) -> None:
        footprint, gpu = group.footprint, group.preferred
        series, on_gpu = footprint.series[HOST], footprint.series[gpu]
        time = footprint.time(HOST)
        if series.count < MIN_SAMPLES:
            if series.on_trial and not series.count:
                return
            group.trial = HOST
        if time == UNKNOWN:
            if not group.timed:
                group.costs[HOST] = _UNTIMED_CORE_COST
                return
            if on_gpu.flops:
                time = on_gpu.flops / _CORE_FLOPS
            else:
                time = _GUESSED_CORE_SLOWDOWN * footprint.time(gpu)
        cost = group.costs[HOST] = time + group.transfer_times[HOST]
        if not group.timed:
            return
        if cost < group.costs[gpu] or (
            group.trial == HOST and not series.on_trial and _is_worth_a_trial(cost, footprint, gpu)
        ):
            group.preferred = HOST

    def _wait_at_preferred(self, group: _Group, backlogs: dict[tuple[int, int], float]) -> float:
        """Predict when the group's last job would end on its preferred node.

        `backlogs` caches the results of `_backlog` during one decision.
        """
        node, rank = self._nodes[group.preferred], group.queue.last_rank()
        if group.trial == group.preferred and group.queue.size == 1:  # it is kept for that trial
            return node.overdue
        key = node.index, rank
        if key not in backlogs:
            backlogs[key] = self._backlog(node, rank)
        return max(backlogs[key], _preferred_cost(group))

    def _backlog(self, node: _Node, rank: int) -> float:
        """Predict how long a node needs for its jobs of at least that rank."""
        work = node.running + node.queued * node.own.fraction_before(rank)
        for group in self._groups.values():
            if group.preferred == node.index and group.timed:
                queue = group.queue
                work += queue.size * queue.fraction_before(rank) * group.costs[node.index]
        return work / node.workers + node.overdue / 2

    def _to_steal(self, idle: _Node) -> _Group | None:
        """Return the group from which an idle node should take a job, if there is one."""
        best, least = None, _NEVER
        backlogs: dict[tuple[int, int], float] = {}
        for group in self._groups.values():
            if group.preferred != idle.index and group.queue.mask & idle.mask:
                cost = group.costs[idle.index]
                if idle.index != HOST and cost == _NEVER:
                    cost = 0.0  # The time is just as unknown on the preferred GPU.
                ratio = cost / max(1.0, _preferred_cost(group))
                if idle.index != HOST:  # a GPU queues its jobs, and better ones may be coming
                    cost = _NEVER if idle.taken and ratio > 2 else cost + idle.running
                cost *= _STEAL_MARGIN
                if ratio < least and cost < self._wait_at_preferred(group, backlogs):
                    best, least = group, ratio
        return best


def _measured_cost(footprint: Footprint | None, node: int) -> float:
    series = None if footprint is None else footprint.series[node]
    return series.estimate if series is not None and series.count > 1 else 0.0


def _preferred_cost(group: _Group) -> float:
    return group.costs[group.preferred] if group.timed else _SHORT_TASK


def _is_worth_a_trial(cost: float, footprint: Footprint, gpu: int) -> bool:
    """Decide whether a core should run one task, so as to measure the uncertain `cost`."""
    tried, on_gpu = footprint.series[HOST].count, footprint.series[gpu]
    time = footprint.time(gpu)
    if cost > (_MAX_SLOWDOWN_BY_FLOPS if on_gpu.flops else _MAX_SLOWDOWN_FOR_TRIAL) * time:
        return False
    if not tried and (cost < _SHORT_TASK or on_gpu.saved * time > cost):
        return True
    return on_gpu.count * time > _MIN_SPENT_PER_TRIAL * cost * max(1, tried)
