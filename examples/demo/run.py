"""Profile a slow program, make the change that the report advises, and measure the gain.

The program uses the GPU if there is one and CuPy is installed, and otherwise a pool of threads.
"""

import ast
import difflib
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from stardial import profiling


def has_a_gpu():
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return cupy.is_available()


def stardial(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "stardial", *arguments], check=True, **options)


def the_change(program):
    """Return the lines in which the program's function `fixed` differs from `slow`."""
    source = program.read_text()
    lines = source.splitlines()
    bodies = {
        node.name: lines[node.lineno : node.end_lineno]
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
    }
    changes = difflib.ndiff(bodies["slow"], bodies["fixed"])
    return "\n".join(line for line in changes if not line.startswith("?"))


def the_gain(findings, wall):
    """Return the measured gain as a sentence, beside the one that the first finding predicted."""
    gain = f"The change saved {(wall['before'] - wall['after']) / 1e9:.2f} s."
    if findings:
        gain += f" The report had predicted {findings[0]['cost_ns'] / 1e9:.2f} s."
    return gain


def main():
    program = Path(__file__).absolute().with_name("on_gpu.py" if has_a_gpu() else "on_cpu.py")
    if program.name == "on_gpu.py":  # CuPy keeps its compiled kernels on disk for later runs.
        subprocess.run([sys.executable, program], check=True, capture_output=True)
    print(f"1. Where does the time go in {program.name}?\n", flush=True)
    stardial("run", "-o", "run.stardial", program, stderr=subprocess.STDOUT)
    print(f"\n2. Follow the first finding.\n\n{the_change(program)}")
    print("\n3. Run each version three times, and compare them.\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        quietly = {"cwd": folder, "capture_output": True, "text": True}
        stardial("run", "--repeat", "3", "-o", "slow.stardial", program, **quietly)
        stardial("run", "--repeat", "3", "-o", "fixed.stardial", program, "--fixed", **quietly)
        compare = "diff", "--metric", "wall", "slow.stardial", "fixed.stardial"
        print(stardial(*compare, **quietly).stdout.partition("\n\n")[0])
        wall = json.loads(stardial(*compare, "--json", **quietly).stdout)["wall_ns"]
    print(f"\n{the_gain(profiling.load('run.stardial').report()['findings'], wall)}")


if __name__ == "__main__":
    main()
