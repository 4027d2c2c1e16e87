"""The figures that the page is given, checked against the report without a browser."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pages import layout_in
from profiles import NESTED_FIXTURE, T, chain, write

from stardial import profiling
from stardial.profiling._analysis.sleep_causes import CAUSES
from stardial.profiling._renderers import overlaps
from stardial.profiling._renderers.page import document


def layout_of(profile):
    return layout_in("".join(document.render(profile._analysis())))


def test_the_pieces_of_a_workers_sleep_add_up_to_the_reports_causes(path):
    schedule = [*chain(3, period=12), T("late", 1, 52, 5, submit=50), T("gpu", 2, 60, 9, submit=55)]
    for profile in (write(path, schedule, 2, 1), profiling.load(NESTED_FIXTURE)):
        (analysis,) = profile._analysis().runs
        for track, worker in zip(analysis.run.workers, profile.report()["workers"], strict=True):
            starts, ends, causes = analysis.sleep_causes.pieces(track)
            totals = np.bincount(causes, ends - starts, len(CAUSES))
            assert dict(zip(CAUSES, totals, strict=True)) == worker["sleep"]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10))))
def test_overlapping_intervals_take_the_fewest_levels_on_which_none_overlap(pairs):
    starts, lengths = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
    ends = starts + lengths
    levels = overlaps.levels(starts, ends)
    at_once = [levels[(starts <= instant) & (instant < ends)].tolist() for instant in range(40)]
    assert all(len(set(each)) == len(each) for each in at_once)
    assert levels.max(initial=-1) + 1 == max(map(len, at_once))


def test_a_librarys_task_is_put_inside_the_line_that_submitted_it(path):
    with profiling.record(path), ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, 0.2)
    layout = layout_of(profiling.load(path))
    (frame,) = (each for each in layout["frames"] if each["function"].endswith("PoolExecutor"))
    assert layout["lines"][frame["line"]]["text"] == "pool.submit(time.sleep, 0.2)"
