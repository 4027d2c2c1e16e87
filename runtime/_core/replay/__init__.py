"""Captures a series of submissions, and runs it again and again.

`plan.py` holds what was captured, `order.py` works out its dependencies, and `barriers.py` keeps
those few. `execution.py` gives one replay its place in the task graph. The tasks then run as jobs
(`as_jobs.py`), or in a native loop (`in_loop.py`) that `program.py` has prepared.

CUDA tasks become CUDA graphs: `gpu_tasks.py` captures each, `segments.py` joins them, and
`on_gpu.py` launches those as jobs.

It may import the rest of `_core`, and the folders below that.
"""
