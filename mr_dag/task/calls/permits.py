"""Wait for the master's permission before each call of a step that has a ``rate``."""

import time
from collections import deque

from mr_dag.protocol.calls import Calls, PermitRequest
from mr_dag.task.context import TaskContext

#: A permit lapses so many seconds after its time, or a task that stalled would go on with a burst.
_VALID_SECONDS = 0.04
_BEAT_SECONDS = 0.1


class Permits:
    def __init__(self, context: TaskContext, calls: Calls) -> None:
        self._context = context
        self._calls = calls
        #: When each of the granted calls may start, by this process's clock.
        self._times: deque[float] = deque()
        #: How many of the last grant were used. Asking for far more would starve the other tasks.
        self._used = 0
        self._round_trips: deque[float] = deque(maxlen=3)

    def take(self) -> None:
        """Return when one call may start."""
        while self._calls.rate:
            while not self._times:
                self._ask(self._calls.rate)
            due = self._times.popleft()
            while (left := due - time.monotonic()) > 0:
                self._context.meter.beat()  # Waiting for its turn is not a hang.
                time.sleep(min(left, _BEAT_SECONDS))
            if -left <= _VALID_SECONDS:
                self._used += 1
                return

    def _ask(self, rate: float) -> None:
        count = self._used + self._used // 4 + 1
        request = PermitRequest(self._context.id.job, self._calls.step, rate, count)
        asked = time.monotonic()
        grant = self._context.fetcher.permits(request)
        if grant is None:
            time.sleep(_BEAT_SECONDS)
            return
        self._round_trips.append(time.monotonic() - asked)
        # An answer that was held up must not push its calls into the time of later grants.
        first = asked + min(self._round_trips) + grant.delay
        self._times.extend(first + number / rate for number in range(grant.calls))
        self._used = 0
