"""Run one attempt of one task, and report how it went."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from typing import Any

from msgspec.structs import replace

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Adapted
from mr_dag.protocol.calls import is_async
from mr_dag.protocol.counters import INPUT_BYTES
from mr_dag.protocol.reports import Failure, Progress, Report, Success
from mr_dag.shipping.state.process_settings import TaskSettings
from mr_dag.task.assignment import Assignment, Fetcher
from mr_dag.task.calls.event_loop import entered_on_loop
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import blamed, failure_of
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import ColumnStep, Program
from mr_dag.task.side_files import SideFiles, note_unseen
from mr_dag.task.skipping import Restart, RestartWhole
from mr_dag.task.slot_cache import drop_other_stages
from mr_dag.task.user_context import entered


class Attempt:
    def __init__(
        self,
        program: Program,
        settings: TaskSettings,
        assignment: Assignment,
        fetcher: Fetcher,
        side_files: SideFiles,
    ) -> None:
        drop_other_stages(fetcher, assignment)
        self._side_files = side_files
        self._settings = settings
        self._avoid: dict[int, Failure | None] = dict.fromkeys(assignment.launch.crashed)
        self._start = partial(TaskContext, program, assignment, fetcher, self._avoid)
        self._context = self._start()
        #: What made the attempt fail.
        self.error: BaseException | None = None

    def run(self) -> Report:
        while True:
            try:
                return self._run(self._context)
            except Restart as restart:
                self._avoid[restart.position] = restart.failure
                self._context = self._start(whole_rows=True)
            except RestartWhole:
                self._context = self._start(whole_rows=True)
            except (Exception, SystemExit) as error:
                # The message for a broken rule, such as a missing key, may quote the row.
                if isinstance(error, UserCodeError) and self._context.partial_rows:
                    self._context = self._start(whole_rows=True)
                    continue
                self.error = error
                with suppress(OSError):
                    self._context.path.unlink()
                return failure_of(error)

    def progress(self) -> Progress:
        context = self._context
        counters = context.live_counters()
        done, total, ticks = context.meter.read(counters.values())
        # The task itself counts records a block ahead, and bytes only at its end.
        for name in counters.keys() & context.stage.input.counters:
            counters[name] = max(0, counters[name] - context.meter.waiting)
        if context.assignment.split is not None:
            counters.setdefault(INPUT_BYTES, done)
        return Progress(done, total, ticks, counters, context.reduced_keys.hottest)

    def _run(self, context: TaskContext) -> Success:
        program, record = context.program, self._side_files
        if context.replaying and program.replay and program.replay.task != context.id.task:
            return Success()
        is_watched = program.cache or program.names is not None
        compute = partial(self._compute, context)
        with (
            self._settings.applied(context.id.stage, context.id.task),
            entered(context.scope),
            context.cleanup,
            record.watching(context.id.stage) if is_watched else nullcontext(),
        ):
            record.note_named(program.names or ())
            report = program.cache.run(context, record, compute) if program.cache else compute()
        return replace(report, side_files=report.side_files | record.news())

    def _compute(self, context: TaskContext) -> Success:
        stage, states = context.stage, self._settings.random_states
        before = context.program.cache and states()
        with context.set_ups as stack:
            functions = [step.function for step in stage.steps]
            for part in [*(f for f in functions if isinstance(f, ColumnStep)), stage.output]:
                functions += vars(part).values()
            set_up(stack, functions, lambda: context.input_name)
            context.settle()
            pipeline = StepPipeline(context, partial(stage.input.blocks, context))
            stage.output.drain(pipeline.then(*stage.steps), context)
            for picker in context.column_pickers:
                picker.read_until_found()
        if before and states() != before:
            note_unseen("it draws random numbers")
        return context.success()


def set_up(stack: ExitStack, functions: Iterable[Any], where: Callable[[], str]) -> None:
    """Enter, once each, the functions that are context managers."""
    functions = (f.args[0] if isinstance(f, Adapted) else f for f in functions)
    for function in {id(f): f for f in functions}.values():
        if isinstance(function, AbstractAsyncContextManager) and is_async(function):
            stack.enter_context(_entered(function, entered_on_loop(function), where))
        elif isinstance(function, AbstractContextManager):
            stack.enter_context(_entered(function, function, where))


@contextmanager
def _entered(
    function: Any, manager: AbstractContextManager[Any], where: Callable[[], str]
) -> Iterator[None]:
    """As ``with manager``, except that it cannot swallow the task's failure."""
    with blamed("set-up of", function, where):
        manager.__enter__()
    try:
        yield
    except BaseException as error:
        cause = error.__cause__ or error
        with suppress(Exception):
            manager.__exit__(type(cause), cause, cause.__traceback__)
        raise
    with blamed("tear-down of", function, where):
        manager.__exit__(None, None, None)
