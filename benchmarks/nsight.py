"""Compares a profile with what Nsight Systems recorded of the same run.

export STARDIAL_PROBES=nvtx STARDIAL_TRACE=run.stardial
nsys profile -t cuda,nvtx -s none --cpuctxsw none -o run python examples/cholesky.py --size 16384
nsys export -t sqlite run.nsys-rep
python benchmarks/nsight.py run.sqlite run.stardial
"""

import argparse
import contextlib
import sqlite3
import statistics
from collections import Counter, defaultdict

from stardial import profiling

RANGES = """
CREATE TEMP VIEW ranges AS
SELECT category.text AS category, ifnull(r.text, value) AS name, r.int64Value AS payload,
    r.start, r.end, r.globalTid
FROM NVTX_EVENTS AS r
JOIN NVTX_EVENTS AS domain ON domain.domainId = r.domainId AND domain.text = 'Stardial'
JOIN NVTX_EVENTS AS category USING (domainId, category)
LEFT JOIN StringIds ON id = r.textId
WHERE r.eventType = 59 AND category.eventType = 33
"""
KERNEL_SPANS = """
SELECT payload, max(kernel.end) - min(kernel.start)
FROM ranges AS r
JOIN CUPTI_ACTIVITY_KIND_RUNTIME AS call
    ON call.globalTid = r.globalTid AND call.start BETWEEN r.start AND r.end
JOIN CUPTI_ACTIVITY_KIND_KERNEL AS kernel USING (correlationId)
JOIN StringIds AS symbol ON symbol.id = kernel.shortName
WHERE category = 'task' AND symbol.value != 'stardial_sentinel' GROUP BY payload
"""
COPY_KINDS = {"to the GPU": 1, "to the host": 2}


def compare(database, profile):
    database.execute(RANGES)
    tasks = {task.id: task for task in profile.tasks if task.worker_id is not None}
    recorded = {
        "task": [(task.name, task.id) for task in tasks.values()],
        "copy": [(copy.name, copy.nbytes) for copy in profile.transfers],
    }
    for category, ours in recorded.items():
        rows = database.execute("SELECT name, payload FROM ranges WHERE category = ?", (category,))
        theirs = [(n.rpartition(": ")[0] if category == "copy" else n, p) for n, p in rows]
        verdict = "the same" if Counter(ours) == Counter(theirs) else "DIFFERENT"
        print(f"{category}: {len(ours):,} records and {len(theirs):,} ranges, {verdict}")

    for way, kind in COPY_KINDS.items():
        ours = sum(copy.nbytes for copy in profile.transfers if (copy.src == 0) == (kind == 1))
        sql = "SELECT sum(bytes) FROM CUPTI_ACTIVITY_KIND_MEMCPY WHERE copyKind = ?"
        (theirs,) = database.execute(sql, (kind,)).fetchone()
        print(f"bytes {way}: {ours:,}, and Nsight's {theirs or 0:,}")

    spans = defaultdict(list)
    for number, theirs in database.execute(KERNEL_SPANS):
        task = tasks[number]
        spans[task.name].append(((task.end_time - task.start_time).ns, theirs))
    for name, pairs in spans.items():
        ours, theirs = (statistics.median(side) / 1e3 for side in zip(*pairs, strict=True))
        shorter = sum(a < b for a, b in pairs)
        print(
            f"{name}: a median of {ours:,.0f} us, and {theirs:,.0f} us from its first kernel to "
            f"its last; shorter than that in {shorter} of {len(pairs)}"
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("export", help="Nsight's, in SQLite")
    parser.add_argument("profile")
    options = parser.parse_args()
    with contextlib.closing(
        sqlite3.connect(f"file:{options.export}?mode=ro", uri=True)
    ) as database:
        compare(database, profiling.load(options.profile))


if __name__ == "__main__":
    main()
