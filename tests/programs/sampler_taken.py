"""Adds 1 to an array three times, once under a stall sampler that another process has.

The first argument says how that shows. `claimed`: the other process is Stardial's. `busy`: it is
another tool. `lost`: that tool took the hardware after Stardial had asked.
"""

import contextlib
import json
import sys

import cupy

from stardial import profiling
from stardial.profiling._probes.kernels import reservation

obstacle, recording, path = sys.argv[1:]
if obstacle != "claimed":
    reservation.Reservation._is_first = lambda *_: True
if obstacle == "lost":
    reservation._is_free = lambda _: True

x = cupy.zeros(1 << 22, "float32")
with profiling.record(path) if recording == "recorded" else contextlib.nullcontext():
    x += 1
    try:
        with profiling.StallSampler() as sampler:
            x -= -1
        reason = " ".join(sampler.unavailable.values())
    except profiling.ProbeUnavailable as error:
        reason = str(error)
        x -= -1
    x += 1
with profiling.record(f"{path}.later"):
    print(json.dumps({"value": float(x[0]), "reason": reason}))
