"""Divides the time of `from stardial import Runtime` among NumPy, attrs and the other modules."""

import argparse
import ast
import statistics
import subprocess
import sys

# This runs in a fresh interpreter, which must not have loaded anything that is timed.
PROGRAM = """
import sys, time
clock, times = time.perf_counter, {}

def load(part, *modules):
    start = clock()
    for module in modules:
        __import__(module, fromlist=["Runtime"])
    times[part] = clock() - start

def timed(decorator):
    def call(*args, **options):
        start = clock()
        made = decorator(*args, **options)
        times["building the classes of attrs"] += clock() - start
        return made if isinstance(made, type) else timed(made)
    return call

load("NumPy", "numpy")
load("attrs", "attrs")
load("logging and concurrent.futures", "logging", "concurrent.futures")
attrs, times["building the classes of attrs"] = sys.modules["attrs"], 0
attrs.define, attrs.frozen = timed(attrs.define), timed(attrs.frozen)
load("the rest", "stardial")
times["the rest"] -= times["building the classes of attrs"]
print((times, sum(name.startswith("stardial") for name in sys.modules)))
"""


def once():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, check=True)
    return ast.literal_eval(done.stdout.decode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds, modules = zip(*(once() for _ in range(parser.parse_args().rounds)), strict=True)
    parts = {part: statistics.median(each[part] for each in rounds) for part in rounds[0]}
    for part, seconds in parts.items():
        print(f"{seconds * 1e3:6.1f} ms  {part}")
    ratio = sum(parts.values()) / parts["NumPy"]
    print(f"That is {ratio:.2f} times NumPy's time, with {modules[0]} modules of Stardial's.")


if __name__ == "__main__":
    main()
