"""Make a plain function of a step that is async or has a rate, for one call at a time."""

from contextlib import closing
from inspect import isasyncgen
from typing import Any

from mr_dag.nodes import Adapted, Function
from mr_dag.protocol.calls import is_async
from mr_dag.task.calls.event_loop import Portal
from mr_dag.task.calls.permits import Permits
from mr_dag.task.context import TaskContext
from mr_dag.task.program import Step


def is_concurrent(context: TaskContext, step: Step) -> bool:
    """After a crash, calls go one at a time, since only that shows which record is to blame."""
    return step.calls.concurrency > 1 and not context.assignment.launch.isolate


def serial(context: TaskContext, step: Step) -> Step:
    asynchronous = is_async(step.function)
    if not asynchronous and not step.calls.rate:
        return step
    permits = Permits(context, step.calls)
    portal = context.set_ups.enter_context(closing(Portal())) if asynchronous else None

    def call(function: Function, record: Any) -> Any:
        permits.take()
        returned = function(record)
        if portal is None:
            return returned
        return portal.iterate(returned) if isasyncgen(returned) else portal.wait_for(returned)

    return step._replace(function=Adapted(call, step.function))
