"""Works out what a process's GPUs did, and what the host was doing whenever one of them was idle.

`activity.py` ties each operation to its call, line and task. `timeline.py` divides one GPU's time
into states, `waits.py` finds where the host waited for it, and `idle.py` gives each idle instant a
cause. This folder may import `arrays` and the layers below `_analysis`.
"""
