"""How a step makes its calls, and how tasks get the master's permission for those with a rate."""

import inspect
from functools import partial
from typing import NamedTuple


class Calls(NamedTuple):
    #: The calls in flight in each task.
    concurrency: int = 1
    #: The calls that may start each second, over the whole job.
    rate: float | None = None
    #: The rows in each call of ``map_batches``.
    batch_size: int | None = None
    #: Numbers the step within its job, so that all tasks that run it share one rate.
    step: int = 0

    def keywords(self) -> list[str]:
        """The arguments that the user gave, as in ``rate=100``."""
        given = {
            "concurrency": self.concurrency > 1 and self.concurrency,
            "rate": self.rate,
            "batch_size": self.batch_size,
        }
        return [f"{name}={value:.12g}" for name, value in given.items() if value]


#: One call at a time, as fast as they come.
PLAIN = Calls()


def is_async(function: object) -> bool:
    """Whether calling it gives a coroutine or an async generator."""
    while isinstance(function, partial):
        function = function.func
    bodies = function, type(function).__call__
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in bodies)


class PermitRequest(NamedTuple):
    job: str
    step: int
    rate: float
    #: How many calls the task would like to start.
    calls: int


class Grant(NamedTuple):
    """So many calls may start, the first in ``delay`` seconds and the rest at the step's rate."""

    delay: float
    calls: int
