"""Keep several calls of one step in flight, and give their outputs in the order of their inputs.

The task's own thread starts each call and takes its outputs. A call touches only its own state,
and says through one queue when it has ended or has paused with a full buffer.
"""

import asyncio
import contextvars
import decimal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from inspect import isasyncgen
from queue import SimpleQueue
from typing import Any

from mr_dag.protocol.calls import is_async
from mr_dag.records.object_sizes import size_of
from mr_dag.task.calls.event_loop import LoopExecutor, raisable
from mr_dag.task.calls.items import Failed, Item, Marker, copied, move, outputs_of
from mr_dag.task.calls.permits import Permits
from mr_dag.task.context import TaskContext
from mr_dag.task.program import Step
from mr_dag.task.user_context import Scope, adopt

#: About what a call's own objects take.
_CALL_BYTES = 3000


class _Call:
    def __init__(
        self, step: Step, item: Item, scope: Scope, room: int, reports: SimpleQueue[_Call]
    ) -> None:
        self._step = step
        self._room = room
        self._reports = reports
        self.origin, self._record = item
        self.scope = scope
        self.size = _CALL_BYTES + size_of(item.value)
        self.outputs: list[Any] = []
        self.output_bytes = 0
        self.error: BaseException | None = None
        self.ended = False
        #: The task's thread has had its report, and may take its outputs.
        self.reported = False
        #: A paused call waits for this. Cancelling it stops a generator at its next output.
        self.resumed: Future[None] = Future()

    def run(self) -> None:
        try:
            self._begin()
            for value in self._outputs_of(self._step.function(self._record)):
                if pause := self._keep(value):
                    pause.result()
        except BaseException as error:
            self.error = raisable(error)
        self._end()

    async def run_async(self) -> None:
        try:
            self._begin()
            returned = self._step.function(self._record)
            if isasyncgen(returned):
                async with aclosing(returned):
                    async for value in returned:
                        if pause := self._keep(value):
                            await asyncio.wrap_future(pause)
            else:
                for value in self._outputs_of(await returned):
                    if pause := self._keep(value):
                        await asyncio.wrap_future(pause)
        except BaseException as error:
            self.error = raisable(error)
        self._end()

    def _begin(self) -> None:
        adopt(self.scope)
        # Calls would otherwise share one object, and see each other's precision and flags.
        decimal.setcontext(decimal.getcontext().copy())

    def _outputs_of(self, returned: Any) -> Any:
        return outputs_of(self._step.role, self._record, returned)

    def _keep(self, value: Any) -> Future[None] | None:
        """Buffer an output. Gives what to wait for, if there is no room for the next."""
        self.outputs.append(value if self._step.role == "map_batches" else copied(value))
        self.output_bytes += size_of(value)
        resumed = self.resumed
        if resumed.cancelled():
            return resumed
        if self._step.role != "flat_map" or self.output_bytes < self._room:
            return None
        self._reports.put(self)
        return resumed

    def _end(self) -> None:
        self.ended = True
        self._reports.put(self)


class CallWindow:
    """Calls that have ended wait behind a slow one, up to a number of bytes."""

    def __init__(self, context: TaskContext, step: Step, index: int = 0) -> None:
        self._context = context
        self._step = step
        self._index = index
        self._permits = Permits(context, step.calls)
        self._executor = (
            LoopExecutor()
            if is_async(step.function)
            else ThreadPoolExecutor(step.calls.concurrency, "mr_dag call")
        )
        #: The calls and markers that have not been passed on, in order, and their bytes.
        self._waiting: deque[_Call | Item] = deque()
        self._bytes = 0
        self._budget = context.buffer_bytes // 2
        self._running: set[_Call] = set()
        self._reports: SimpleQueue[_Call] = SimpleQueue()
        context.set_ups.callback(self._close)  # No call may outlive its function's tear-down.
        context.meter.moving.append(self)

    def through(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item.value, Marker):
                self._waiting.append(item)
                self._bytes += item.value.size
            elif not item.origin.skipped:
                while len(self._running) >= self._step.calls.concurrency:
                    yield from self._release(wait=True)
                self._start(item)
            yield from self._release(wait=False)
            while self._bytes > self._budget:
                yield from self._release(wait=True)
        while self._waiting:
            yield from self._release(wait=True)

    def __length_hint__(self) -> int:
        """For the progress meter: it changes when a running call yields or counts."""
        signs = [(len(c.outputs), *c.scope.counts.copy().values()) for c in self._running.copy()]
        return abs(hash(frozenset(enumerate(signs))))

    def _start(self, item: Item) -> None:
        room = self._budget // self._step.calls.concurrency
        call = _Call(self._step, item, Scope(self._context.scope.context), room, self._reports)
        self._waiting.append(call)
        self._bytes += call.size
        self._running.add(call)
        self._permits.take()
        if isinstance(self._executor, LoopExecutor):
            self._executor.submit(call.run_async)
        else:
            self._executor.submit(contextvars.copy_context().run, call.run)

    def _release(self, wait: bool) -> Iterator[Item]:
        """Take in the calls' reports, and pass on all that no running call stands before."""
        while wait or not self._reports.empty():
            call, wait = self._reports.get(), False
            call.reported = True
            self._bytes += call.output_bytes
            self._context.meter.beat()
            if call.ended:
                self._running.remove(call)
        while self._waiting:
            first = self._waiting[0]
            if isinstance(first, Item):
                self._bytes -= first.value.size
                yield first
            elif not first.reported:
                return
            else:
                yield from self._drain(first)
                if first in self._running:
                    return self._resume(first)
                self._bytes -= first.size
            self._waiting.popleft()

    def _drain(self, call: _Call) -> Iterator[Item]:
        outputs, call.outputs = call.outputs, []
        self._bytes -= call.output_bytes
        call.output_bytes, call.reported = 0, False
        move(call.scope.counts, call.origin.counts)
        for value in outputs:
            yield Item(call.origin, value)
        if call.error:
            yield Item(call.origin, Failed(_CALL_BYTES, call.error, self._index))

    def _resume(self, call: _Call) -> None:
        if call.origin.skipped:
            call.resumed.cancel()
        else:
            resumed, call.resumed = call.resumed, Future()
            resumed.set_result(None)

    def _close(self) -> None:
        for call in self._running:
            call.resumed.cancel()
        self._executor.shutdown()
