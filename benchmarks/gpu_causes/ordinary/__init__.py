"""Programs as people write them: training loops, solvers and image pipelines.

They follow the conventions of the programs in the folder above, but do real work around the cause.
Where a cause is spread over several lines, each of them is marked, and any one counts as right.
"""
