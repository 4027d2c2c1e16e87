"""Lays out the thread and process pools that are not Stardial's."""

from stardial.profiling._analysis.report_types import PoolEntry, ReportData
from stardial.profiling._base.text import count, duration, share
from stardial.profiling._renderers.sections.labels import line_label
from stardial.profiling._renderers.sections.layout import Section, table

_MAX_NOTES = 10


def of_report(report: ReportData) -> list[Section]:
    pools = sorted(report["pools"], key=lambda pool: -pool["active_ns"])
    notes = [
        f"Not all tasks of {kind} were recorded: {reason}."
        for kind, reason in report["unrecorded_pools"].items()
    ]
    if not pools:
        return [Section("Pools", notes)] if notes else []
    notes += [note for pool in pools for note in _notes(pool)][:_MAX_NOTES]
    header = "pool", "first used at", "workers", "tasks", "active", "workers busy"
    rows = [
        (
            pool["kind"],
            _place(pool),
            f"{pool['max_workers']:,}",
            f"{pool['task_count']:,}",
            duration(pool["active_ns"]),
            share(_work(pool), pool["active_ns"] * max(pool["max_workers"], len(pool["workers"]))),
        )
        for pool in pools
    ]
    return [*table("Pools", header, rows, prose=(0, 1), notes=notes), *_functions(pools)]


def _place(pool: PoolEntry) -> str:
    return line_label(pool["file"], pool["line"]) or "-"


def _work(pool: PoolEntry) -> int:
    return sum(codelet["total_ns"] for codelet in pool["codelets"])


def _notes(pool: PoolEntry) -> list[str]:
    facts = []
    if pool["instance_count"] > 1:
        facts.append(f"it stands for {pool['instance_count']:,} pools or calls")
    if pool["item_count"] > pool["task_count"]:
        facts.append(f"its tasks are chunks of {count(pool['item_count'], 'item')} in all")
    if pool["failed_count"]:
        facts.append(f"{count(pool['failed_count'], 'task')} failed")
    if cancelled := pool["cancelled_count"]:
        facts.append(f"{count(cancelled, 'task')} {'was' if cancelled == 1 else 'were'} cancelled")
    return [f"{pool['kind']} at {_place(pool)}: {'; '.join(facts)}."] if facts else []


def _functions(pools: list[PoolEntry]) -> list[Section]:
    pairs = [(pool, codelet) for pool in pools for codelet in pool["codelets"]]
    rows = [
        (
            codelet["name"],
            f"{pool['kind']} at {_place(pool)}",
            f"{codelet['count']:,}",
            duration(codelet["total_ns"]),
            duration(codelet["median_ns"]),
            duration(codelet["p95_ns"]),
        )
        for pool, codelet in sorted(pairs, key=lambda pair: -pair[1]["total_ns"])
    ]
    header = "function", "pool", "tasks", "total", "median", "p95"
    return table("Pools: time in each function", header, rows, prose=(0, 1))
