"""Sample an attempt's stacks from a thread, and put its time down to the user's lines."""

import asyncio
import functools
import linecache
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from msgspec.structs import replace

from mr_dag.protocol.profiles import Line, Profile, costliest
from mr_dag.protocol.reports import Report, Success
from mr_dag.shipping.modules import is_installed
from mr_dag.task.failures import clean

_INTERVAL = 0.01
#: The sampler has to wait for the GIL. Over Python's usual 5 ms the task would often release it
#: first, and the line that did so would be blamed for the work before it.
_SWITCH_INTERVAL = 0.0002
#: With thousands of calls in flight a sample is slow. The pause is at least so many times as long.
_PAUSE_RATIO = 30
_MOST_LINES = 100
_LONGEST_SOURCE = 200

_PACKAGE = f"{Path(__file__).parents[1]}/"
_LOOP = "<mr_dag loop>"
_OTHER = "running steps"
#: By the start of a file's name. mr_dag's other files count as a library of whoever called them.
_ACTIVITIES = {
    f"{_PACKAGE}input/": "reading input",
    f"{_PACKAGE}output/": "writing output",
    f"{_PACKAGE}cluster/slot/fetcher": "fetching map output",
    f"{_PACKAGE}shuffle/": "partitioning, sorting and grouping",
    f"{_PACKAGE}operators/": "encoding, combining and joining",
    f"{_PACKAGE}streaming/": "waiting for streaming programs",
    f"{_PACKAGE}task/calls/permits": "waiting for a step's rate",
    f"{_PACKAGE}task/pipeline/": _OTHER,
    _LOOP: _OTHER,
}
_RUN_FOREVER = asyncio.BaseEventLoop.run_forever.__code__

#: A file, a line's number and a function.
_Place = tuple[str, int, str]


def profiled(run: Callable[[], Report], bystanders: Collection[int | None] = ()) -> Report:
    """What ``run`` reports, with a profile. The threads in ``bystanders`` are not sampled."""
    sampler = _Sampler(sys._getframe(), bystanders)
    usual = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    sampler.start()
    try:
        report = run()
    finally:
        sampler.stopped.set()
        sampler.join()
        sys.setswitchinterval(usual)
    return replace(report, profile=sampler.profile()) if isinstance(report, Success) else report


class _Sampler(threading.Thread):
    def __init__(self, base: FrameType, bystanders: Collection[int | None]) -> None:
        super().__init__(name="mr_dag-profiler", daemon=True)
        self.stopped = threading.Event()
        #: The frames beyond it are the submitter's, in a local run.
        self._base = base
        self._task_thread = threading.get_ident()
        self._bystanders = bystanders
        self._places: defaultdict[_Place, float] = defaultdict(float)
        self._own: defaultdict[str, float] = defaultdict(float)

    def run(self) -> None:
        # A random start gives tasks that are shorter than the interval their fair share of samples.
        pause = random.SystemRandom().uniform(0, _INTERVAL)
        last = time.monotonic() + pause - _INTERVAL
        while not self.stopped.wait(pause):
            # A sample stands for all the time since the last: one C call can hold the GIL for long.
            now, began = time.monotonic(), time.thread_time()
            self._sample(now - last)
            last, pause = now, max(_INTERVAL, _PAUSE_RATIO * (time.thread_time() - began))

    def profile(self) -> Profile:
        lines = {_line(*place): seconds for place, seconds in self._places.items()}
        seconds = sum(self._places.values()) + sum(self._own.values())
        return Profile(seconds, costliest(lines, _MOST_LINES), dict(self._own))

    def _sample(self, seconds: float) -> None:
        """Calls that are in flight together share the time. With none, it is mr_dag's own."""
        places: list[_Place] = []
        activity = _OTHER
        for thread, frame in sys._current_frames().items():
            if thread != self.ident and thread not in self._bystanders:
                found = self._blame(frame)
                if isinstance(found, list):
                    places += found
                elif thread == self._task_thread:
                    activity = found
        for place in places:
            self._places[place] += seconds / len(places)
        if not places:
            self._own[activity] += seconds

    def _blame(self, frame: FrameType | None) -> list[_Place] | str:
        """The user's lines that a thread works for, or else the activity of mr_dag's."""
        called = None
        while frame and frame is not self._base:
            file = frame.f_code.co_filename
            if _is_users(file):
                return [_place(frame)]
            if file == _LOOP and called and not called.f_code.co_filename.startswith(_PACKAGE):
                return [_place(called)]  # The step is an installed function, as in map(json.loads).
            if activity := _activity(file):
                return activity
            if frame.f_code is _RUN_FOREVER and (places := list(_awaiting(frame.f_locals["self"]))):
                return places
            called, frame = frame, frame.f_back
        return _OTHER


def _awaiting(loop: asyncio.AbstractEventLoop) -> Iterator[_Place]:
    """Where the user's coroutines wait. A suspended one is on no thread's stack."""
    for task in asyncio.all_tasks(loop):
        innermost = None
        awaited: Any = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            if _is_users(frame.f_code.co_filename):
                innermost = frame
            awaited = awaited.cr_await
        if innermost:
            yield _place(innermost)


@functools.lru_cache(maxsize=4096)
def _is_users(file: str) -> bool:
    if file.startswith("<"):  # Generated code has no source, and a cell of IPython's has.
        return file in linecache.cache
    return not file.startswith(_PACKAGE) and not is_installed(file)


@functools.lru_cache(maxsize=4096)
def _activity(file: str) -> str | None:
    return next((name for start, name in _ACTIVITIES.items() if file.startswith(start)), None)


def _place(frame: FrameType) -> _Place:
    code = frame.f_code
    # A generator expression has its own frame, and must not split its line's time in two.
    function = code.co_qualname
    while function.endswith("<genexpr>") and "." in function:
        function = function.rpartition(".")[0].removesuffix(".<locals>")
    return code.co_filename, frame.f_lineno or code.co_firstlineno, function


def _line(file: str, number: int, function: str) -> Line:
    source = clean(linecache.getline(file, number).strip(), _LONGEST_SOURCE)
    return Line(clean(file), number, function.rpartition("<locals>.")[2], source)
