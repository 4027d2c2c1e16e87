"""Writes profiles with made-up samples of threads, with or without tasks. Times are in ms."""

import re
from typing import NamedTuple

from profiles import MS, machine, write

from stardial.profiling import load
from stardial.profiling._format import activity, database, threads
from stardial.profiling._format.events.probe import ProbeEvent
from stardial.profiling._format.events.process.sampled_process import SampledProcessEvent
from stardial.profiling._format.events.process.sampling import SamplingEvent
from stardial.profiling._format.events.process.source_file import SourceFileEvent
from stardial.profiling._format.events.process.status import StatusEvent
from stardial.profiling._loading.importers.output import Output, Records

PID = 100
FILE = "/app/main.py"
SOURCE = """\
import pandas
def set_up():
    for name in names:
        parse(name)
def work(item):
    crunch(item)
    download(item)
    with lock:
        store(item)
    other.acquire()
    update(item)
    other.release()
def fetch_all():
    for url in urls:
        read(url)
def produce():
    for item in items:
        prepare(item)
        time.sleep(pause)
        rt.submit(work, item)
def serve():
    while True:
        request = requests.get()
        message = connection.recv(100)
        time.sleep(0.01)
        rt.submit(work, request).result()
def simulate():
    for step in steps:
        state = advance(state)
        history.append(state)
        gc.collect()
def draw():
    from matplotlib import pyplot
async def visit(page):
    client.open(page)
async def weather():
    ask(station)
async def news():
    ask(agency)
async def mirror():
    for disk in disks:
        copy(disk)
async def browse():
    log_in(user)
    await asyncio.gather(*(visit(page) for page in pages), weather(), news())
    await asyncio.create_task(mirror())
asyncio.run(browse())
finish()
"""
LINES = SOURCE.split("\n")
JOINING = "/lib/threading.py:join"


def line_of(text):
    (number,) = (n for n, line in enumerate(LINES, 1) if text in line)
    return number


class Doing(NamedTuple):
    """What a thread did for a while, on the line of `SOURCE` that contains `text`."""

    length: float
    state: str
    text: str | None
    inside: str | None = None
    """The "file:function" of a library that the line called, or several, the innermost first."""
    gil: bool = False


def finishing(length):
    return Doing(length, "lock_wait", "finish()", JOINING)


def unoccupied(length):
    """A worker that has no task."""
    return Doing(length, "lock_wait", None, "/lib/threading.py:wait")


def write_sampled(path, main, others=(), schedule=None, cores=4, resident=(), cpu=()):
    """`main` and each of `others` list what a thread did, from the time 0 on.

    With a `schedule`, the other threads are a runtime's workers. `resident` has times and MiB.
    Or else `cpu` has times, and the CPU time until then of Python's threads and of others.
    """
    if schedule:
        ids = ProbeEvent("threads", 0, {"ids": [PID + 1 + n for n in range(len(others))]})
        write(path, schedule, len(others), cores=cores, events=[ids])
    connection = database.open_for_writing(path)
    output = Output(connection)
    until = round(max(sum(each.length for each in thread) for thread in (main, *others)) * MS)
    for event in (StatusEvent(), SamplingEvent(200), SourceFileEvent(FILE, SOURCE)):
        output.add(event)
    output.add(SampledProcessEvent(0, PID, 0, until, until // (5 * MS), 0))
    fields = "time", "native_id", "stack", "state", "holds_gil", "lock"
    changes = Records(output, threads.STATE_CHANGES, fields)
    for native_id, thread in enumerate((main, *others), PID):
        time = 0
        for each in thread:
            state = threads.STATES.index(each.state)
            lock = 64 * (state == threads.LOCK_WAIT)
            changes.add((time, native_id, _stack(output, each), state, each.gil, lock))
            time += round(each.length * MS)
        changes.add((time, native_id, 0, threads.ENDED, 0, 0))
    changes.flush()
    usage = Records(output, threads.USAGE, ("time", "resident", "python_cpu_ms", "library_cpu"))
    for time, mebibytes in [(0, 50), *resident]:
        usage.add((round(time * MS), mebibytes << 20, 0, 0))
    for time, python_cpu, library_cpu in cpu:
        usage.add((time * MS, 50 << 20, python_cpu, library_cpu * MS))
    usage.flush()
    output.finish(0, until, 0, machine(cores))
    database.close(connection)
    return load(path)


def _stack(output, doing):
    frames = []
    for file, function in re.findall(r"(\S.*?):(\S+)", doing.inside or ""):
        owner = activity.USER_CODE if file == "<string>" else activity.LIBRARY_CODE  # as recorded
        frames.append(output.frame_id(file, 1, function, owner, None))
    if doing.text:
        number = line_of(doing.text)
        header = next(line for line in LINES[number - 1 :: -1] if not line.startswith(" "))
        function = named[1] if (named := re.search(r"def (\w+)", header)) else "<module>"
        text = LINES[number - 1].strip()
        frames.append(output.frame_id(FILE, number, function, activity.USER_CODE, text))
    return output.stack_id(*frames)
