"""Removes the program's source from a loaded profile, so that an export can be shared."""

import attrs

from stardial.profiling._format.totals import WITH_SOURCE
from stardial.profiling._loading.contents import Contents
from stardial.profiling._loading.pools import Pool
from stardial.profiling._loading.process import Process


def without_source(contents: Contents) -> Contents:
    """Return the profile without its source text. Names and line numbers are kept."""
    return contents._replace(
        runs=[attrs.evolve(run, source={}) for run in contents.runs],
        processes=[*map(_process, contents.processes)],
    )


def _process(process: Process) -> Process:
    frames = {frame for stack in process.stacks for frame in stack}
    bare = {frame: frame._replace(text=None) for frame in frames}
    totals = {
        subject: {(*key[:-1], None): figures for key, figures in entries.items()}
        for subject, entries in process.totals.items()
        if subject in WITH_SOURCE
    }
    return attrs.evolve(
        process,
        totals=process.totals | totals,
        source_files={},
        stacks=[tuple(bare[frame] for frame in stack) for stack in process.stacks],
        pools=[*map(_pool, process.pools)],
    )


def _pool(pool: Pool) -> Pool:
    callers = [caller._replace(text=None) for caller in pool.callers]
    return attrs.evolve(pool, callers=callers, first_caller=pool.first_caller._replace(text=None))
