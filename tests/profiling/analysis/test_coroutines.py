"""How many of a coroutine a program's source can have under way at once."""

import math

import pytest

from stardial.profiling._analysis.threads.coroutines import Coroutines
from stardial.profiling._analysis.threads.statements import Statements


@pytest.mark.parametrize(
    ("source", "times"),
    [
        ("asyncio.run(job())", 0),
        ("for n in items: loop.run_until_complete(job(n))", 0),
        ("for n in items: await job(n)", 0),
        ("[await self.job(n) for n in items]", 0),
        ("for n in items: await asyncio.wait_for(job(n), 5)", 1),
        ("while True: await asyncio.gather(job(1), job(2), other())", 2),
        ("for n in items:\n async def later(): asyncio.create_task(job())", 1),
        ("await asyncio.gather(*(job(n) for n in items))", math.inf),
        ("await asyncio.gather(*map(self.job, items))", math.inf),
        ("for n in items: group.create_task(job(n))", math.inf),
        ("while True: nursery.start_soon(job, 1)", math.inf),
        ("this is not Python at all", 0),
    ],
)
def test_the_places_that_start_a_coroutine(source, times):
    assert Coroutines(Statements({"main.py": source})).times_started("job") == times
