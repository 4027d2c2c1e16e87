"""Checks the findings for sampled threads against what their fixes save.

Each program in thread_causes/ is recorded by `stardial run`, and that profile's first finding is
judged. What its fix saves is the difference between the slow program and the fixed one, timed in
rounds without recording. The machine's speed varies, so each round also records the program again,
and the cost is judged both for the first profile and as the median of the rounds. Every run is a
process of its own, on a few cores that no other run uses.
"""

import argparse
import ast
import http.server
import json
import os
import queue
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rounds import interleave

from stardial import profiling

PROGRAMS = Path(__file__).with_name("thread_causes")
KINDS = (
    "serial_section|io_bound|lock_contention|gil_bound|garbage_collection|memory_growth"
    "|compilation|healthy"
)
NO_FINDING = {"kind": "none", "cost_ns": 0, "file": None, "line": None, "message": ""}
NOISE = 0.05  # A fix that adds more than this share of the time has slowed its program down.


class SlowServer(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(int(self.path[1:]) / 1000)
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


def first_finding(report):
    return next(iter(report["findings"]), NO_FINDING)


def advised_workers(finding):
    named = re.search(r"(?:workers|ncpu|processes|n_jobs)=(\d+)|among (\d+)", finding["message"])
    return int(named[1] or named[2]) if named and finding["kind"] == "io_bound" else 1


def marked_lines(source, name):
    """Return the lines to blame: the program's own, or else those of the first helper with any."""
    parts = {part.name: part for part in ast.parse(source).body if hasattr(part, "name")}
    lines = source.split("\n")[parts[name].lineno - 1 : parts[name].end_lineno]
    own = [n for n, text in enumerate(lines, parts[name].lineno) if text.endswith("# the cause")]
    helpers = [
        word for word in re.findall(r"\w+", "\n".join(lines)) if word in parts.keys() - {name}
    ]
    return own or next(filter(None, (marked_lines(source, each) for each in helpers)), [])


def measure(script, name, folder, rounds, free_cores):
    """Save the program's profile, and beside it the times with and without the fix."""
    path, output = folder / f"{name}.stardial", folder / f"{name}.time"
    cores = free_cores.get()

    def run(fix, *recorder):
        command = "taskset", "-c", cores, sys.executable, *recorder, script, name, str(fix), output
        subprocess.run(command, capture_output=True, text=True, check=True)
        return json.loads(output.read_text())

    def record(profile):
        run(0, "-m", "stardial", "run", "-o", profile)
        return first_finding(profiling.load(profile).report())

    try:
        facts = {"marked": marked_lines(script.read_text(), name)}
        fix = advised_workers(record(path))
        if not name.startswith("healthy"):
            cases = {"slow": partial(run, 0), "fixed": partial(run, fix)}
            cases["cost"] = lambda: record(path.with_suffix(".again"))["cost_ns"]
            facts |= {case: statistics.median(v) for case, v in interleave(cases, rounds).items()}
            facts["fix"] = fix
        path.with_suffix(".json").write_text(json.dumps(facts))
    except subprocess.CalledProcessError as error:
        print(f"{name} failed: {error.stderr}", flush=True)
    finally:
        free_cores.put(cores)


def judge(path):
    """Return a row of the table, and whether each target that applies to the program is met."""
    facts = json.loads(path.with_suffix(".json").read_text())
    report = profiling.load(path).report()
    kind, first = re.match(KINDS, path.stem)[0], first_finding(report)
    cost = f"{first['cost_ns'] / 1e6:.0f} ms"
    if kind == "healthy":
        share = first["cost_ns"] / report["wall_ns"]
        met = {"Healthy, and no finding above 15%": share <= 0.15}
        return (first["kind"], "", cost, "", f"{share:.0%} of the run"), met
    saved = facts["slow"] - facts["fixed"]
    right_line = first["line"] in facts["marked"] and Path(first["file"]).stem != "common"
    met = {
        "The right kind first, with the right line": first["kind"] == kind and right_line,
        "The advice does not slow the program": saved > -NOISE * facts["slow"],
    }
    error = ""
    if kind != "memory_growth":  # Its cure saves memory, and its cost is always 0.
        costs = {"first profile's": first["cost_ns"], "median": facts["cost"]}
        error = ", ".join(f"{each / saved - 1:+.0%}" for each in costs.values())
        for which, each in costs.items():
            met[f"The {which} cost is within 25% of the saving"] = abs(each - saved) <= saved / 4
    line = "right" if right_line else "wrong"
    return (first["kind"], line, cost, f"{saved / 1e6:.0f} ms", error), met


def show(paths):
    print("| Program | First finding | Line | Its cost | The fix saved | Error (first, median) | |")
    print("|---|---|---|--:|--:|--:|---|")
    scores = {}
    for path in paths:
        cells, met = judge(path)
        print("|", " | ".join([path.stem, *cells, "met" if all(met.values()) else "missed"]), "|")
        for target, is_met in met.items():
            scores.setdefault(target, []).append(is_met)
    for target, score in scores.items():
        print(f"{target}: {sum(score)} of {len(score)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="tuning", help="a file in thread_causes/")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="programs, by how their names start"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=4, help="for each program")
    parser.add_argument("--keep", type=Path, help="put the profiles in this folder")
    parser.add_argument("--load", type=Path, help="judge the profiles there, and run nothing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, only = options.load or options.keep or Path(temporary), tuple(options.only)
        if not options.load:
            folder.mkdir(exist_ok=True)
            os.environ["BENCHMARK_PORT"] = str(SlowServer().server_port)
            cores, free_cores = sorted(os.sched_getaffinity(0)), queue.Queue()
            for first in range(0, max(1, len(cores) - options.cores + 1), options.cores):
                free_cores.put(",".join(map(str, cores[first : first + options.cores])))
            script = PROGRAMS / f"{options.set}.py"
            names = re.findall(rf"^def ((?:{KINDS})\w+)", script.read_text(), re.MULTILINE)
            each = partial(measure, script, folder=folder, rounds=options.rounds)
            with ThreadPoolExecutor(free_cores.qsize()) as pool:
                chosen = [name for name in names if name.startswith(only)]
                list(pool.map(partial(each, free_cores=free_cores), chosen))
        done = (path for path in sorted(folder.glob("*.json")) if path.stem.startswith(only))
        show(path.with_suffix(".stardial") for path in done)


if __name__ == "__main__":
    main()
