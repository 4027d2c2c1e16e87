"""The findings for pools, on made-up records with exact times."""

import heapq

import numpy as np
import pytest

from stardial.profiling._analysis.findings.pools import imbalance, serial_chain
from stardial.profiling._analysis.findings.pools.evidence import PoolEvidence
from stardial.profiling._analysis.findings.pools.rules import find_in_pools
from stardial.profiling._analysis.predict import predict
from stardial.profiling._analysis.threads.task_states import TaskStates
from stardial.profiling._format import pools
from stardial.profiling._format.events.process.pool_caller import PoolCallerEvent
from stardial.profiling._loading.pools import Pool

MS = 1_000_000


def pool_of(
    times, kind="ProcessPoolExecutor", size=4, submits=None, on_core=0, is_map=1, items=1,
    longest=None, overhead=0, after=(), producer_on_core=0,
):  # fmt: skip
    """Run tasks of these milliseconds in order. `after` holds pairs of a task and its input."""
    records = np.zeros(len(times), np.dtype(pools.TASKS.dtype_spec()))
    free = [(0, worker) for worker in range(size)]
    for n, time in enumerate(times):
        submit = submits[n] * MS if submits else 0
        since, worker = heapq.heappop(free)
        inputs = [records["end"][earlier] for task, earlier in after if task == n]
        start = max(submit, since, *inputs) + overhead * MS
        end, piece = start + time * MS, (longest[n] if longest else time / items) * MS
        pid = 1 if "hread" in kind else 2 + worker
        records[n] = (n + 1, submit, submit * producer_on_core, 0, 1, items, start, end,
                      time * MS * on_core, 0, piece, pid, 10 + worker, 0)  # fmt: skip
        heapq.heappush(free, (end, worker))
    return Pool(
        records=records,
        callers=[PoolCallerEvent(1, kind, size, "work", is_map, None, "/app/main.py", 7, "")],
        edges=np.array(
            [(a + 1, b + 1) for a, b in after], np.dtype(pools.DEPENDENCIES.dtype_spec())
        ),
        offset=0,
        machine={"cores": 4, "pid": 1, "gil": True},
    )


def findings(pool):
    process = type("Process", (), {"pools": [pool], "until": pool.records["end"].max()})
    return list(find_in_pools(process))


def one_by_one(task, computing, idle=0):
    """The program waits for each of 9 tasks, computes, and is then idle until it submits again."""
    period = task + computing + idle
    submits = range(0, 9 * period, period)
    return pool_of([task] * 9, is_map=0, submits=submits, producer_on_core=computing / period)


CHAIN = [(n + 1, n) for n in range(7)]


@pytest.mark.parametrize(
    ("pool", "kind", "saved", "advice"),
    [
        (pool_of([100] * 12 + [400]), "imbalance", 300, "longest tasks first"),
        (pool_of([1000, 200, 200, 200]), "imbalance", 600, "Split the long"),
        (pool_of([400] * 5), "imbalance", 300, "No task is much longer than the others: 5 tasks"),
        (pool_of([800, 80, 80, 80], items=8), "imbalance", 539, "chunksize=1,"),
        (pool_of([800, 80, 80, 80], "joblib loky", items=8), "imbalance", 539, "batch_size=1,"),
        (pool_of([800, 80, 80, 80], items=8, longest=[730, 10, 10, 10]), "imbalance", 540, "Split"),
        (pool_of([0.01] * 4000, overhead=0.4), "tasks_too_small", 400, "chunksize=200."),
        (pool_of([100] * 8, "dask threads", after=CHAIN), "serial_chain", 600, "independent"),
        (pool_of([100] * 8, "dask threads", after=CHAIN, on_core=1), "serial_chain", 600, "GIL"),
        (
            pool_of([100] * 8, is_map=0, submits=range(0, 808, 101)),
            "submission_bound", 600, "before waiting",
        ),
        (
            pool_of([4] * 41, is_map=0, submits=range(0, 820, 20), producer_on_core=1),
            "submission_bound", 559, "into the tasks",
        ),
        (one_by_one(100, computing=50), "submission_bound", 800, "before waiting"),
    ],
)  # fmt: skip
def test_the_cause_its_line_and_its_cost(pool, kind, saved, advice):
    (finding,) = findings(pool)
    assert (finding.kind, finding.file, finding.line) == (kind, "/app/main.py", 7)
    assert finding.cost_ns == pytest.approx(saved * MS, rel=0.02)
    assert advice in finding.message
    assert "main.py:7" in finding.message


HEALTHY = {
    "even tasks": pool_of([100] * 16, on_core=1),
    "tasks that wait": pool_of([100] * 16, "ThreadPoolExecutor", on_core=0.1),
    "fewer tasks than workers": pool_of([100] * 2),
    "one task in the background": pool_of([1000], is_map=0),
    "a service": pool_of([5, 30] * 20, is_map=0, submits=range(0, 4000, 100)),
    "a service that computes its replies": one_by_one(100, computing=50, idle=200),
    "a loop of even maps": pool_of([10] * 40, submits=[n // 4 * 100 for n in range(40)]),
    "the cores are full": pool_of([200] * 9, size=8, on_core=0.88),
    "the GIL is the limit": pool_of([1000, 400, 400, 400], "ThreadPoolExecutor", on_core=0.45),
    "a map and a sum": pool_of([100, 100, 1], "dask threads", after=[(2, 0), (2, 1)]),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_nothing_to_gain(name):
    pool = HEALTHY[name]
    assert sum(finding.cost_ns for finding in findings(pool)) < 0.03 * pool.records["end"].max()


def test_a_program_that_computes_while_its_task_runs_is_not_said_to_wait_for_it():
    pool = pool_of([100] * 9, is_map=0, submits=range(0, 1260, 140), producer_on_core=1)
    (finding,) = findings(pool)
    assert "Move that work into the tasks" in finding.message


def sampled(pool, **times):
    """Return the evidence for a pool whose tasks spent these milliseconds in these states."""
    none = dict.fromkeys(TaskStates._fields, np.zeros(len(pool.records)))
    return PoolEvidence(pool, TaskStates(**none | {k: np.array(v) * MS for k, v in times.items()}))


def test_a_task_that_lost_its_core_is_not_a_straggler():
    pool = pool_of([100] * 7 + [400])
    assert not list(imbalance.find(sampled(pool, without_core=[0] * 7 + [300])))
    (on_a_busy_machine,) = imbalance.find(sampled(pool, without_core=[50] * 7 + [200]))
    assert on_a_busy_machine.cost_ns == 225 * MS


@pytest.mark.parametrize(("with_gil", "in_processes"), [(0, False), (100, True)])
def test_samples_say_whether_a_chain_also_needs_processes(with_gil, in_processes):
    pool = pool_of([100] * 8, "dask threads", after=CHAIN, on_core=1)
    (finding,) = serial_chain.find(sampled(pool, holding_gil=[with_gil] * 8))
    assert ("GIL" in finding.message, finding.cost_ns) == (in_processes, 600 * MS)


def test_a_pool_can_be_predicted_like_a_run():
    run = pool_of([100] * 8, size=2, on_core=1).run
    assert predict([run], 4, 0)["makespan_ns"] == pytest.approx(200 * MS, rel=0.01)


def test_a_finding_marks_its_own_tasks_although_earlier_ones_were_cancelled():
    pool = pool_of([0, 0, 1000, 200, 200, 200])
    pool.callers.append(pool.callers[0]._replace(id=2, name="cancelled"))
    pool.records["pid"][:2], pool.records["caller"][:2] = 0, 1
    (finding,) = findings(pool)
    assert finding.tasks.rows.tolist() == [2, 3, 4, 5]
