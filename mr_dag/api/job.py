"""Datasets with their sinks: something to run."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from mr_dag.api import actions, job_defaults
from mr_dag.api.arguments import plain_function
from mr_dag.api.options import Options
from mr_dag.api.pipeline import Pipeline
from mr_dag.nodes import Node, in_order
from mr_dag.output.base import Destination
from mr_dag.output.folder.destination import Folder

if TYPE_CHECKING:
    from mr_dag.api.handle import JobHandle
    from mr_dag.api.result import Result
    from mr_dag.api.submit import Action
    from mr_dag.plan.compiler import Target

Require = Callable[[dict[str, Any]], object]


@dataclass(frozen=True, eq=False)
class Output:
    node: Node
    destination: Destination
    require: Require | None = None
    #: Its keyword in ``together``.
    name: str = ""
    consulted: list[str] = field(default_factory=lambda: job_defaults.current().consulted)

    def __post_init__(self) -> None:
        if self.require is not None:
            plain_function("require", self.require)

    def describe(self) -> str:
        return (f"{self.name} = " if self.name else "") + self.destination.describe()

    def target(self) -> Target:
        from mr_dag.operators.source_sink import SinkOutput
        from mr_dag.plan.compiler import Target

        sizing, to = None, self.destination
        if isinstance(to, Folder) and to.target_file_size:
            from mr_dag.operators.file_sizes import FileSizing

            sizing = FileSizing(to.target_file_size, to.format, to.columns, to.compression)
        return Target(
            self.node, SinkOutput(self.name), self.describe(), sizing, to.encoding() is not None
        )


@dataclass(frozen=True, eq=False, repr=False)
class Job(Pipeline):
    outputs: tuple[Output, ...]

    @property
    def nodes(self) -> list[Node]:
        return in_order(*(output.node for output in self.outputs))

    @property
    def destinations(self) -> dict[str, Destination]:
        return {output.name: output.destination for output in self.outputs}

    def run(self, client: Any = None, **options: Any) -> "Result":
        """Run to the end: on ``client``, or the current Dask client, or an embedded cluster.

        The job ends if this process does, unless it has a ``job_id`` to attach by.
        """
        settings = Options.of(options)
        with closing(self._start(client, settings, blocking=True)) as handle:
            return actions.finish(handle, settings)

    def submit(self, client: Any = None, **options: Any) -> "JobHandle":
        """Start the job and return. It goes on when the client has gone."""
        settings = Options.of(options)
        handle = self._start(client, settings)
        if settings.local:
            handle.wait(math.inf)
        return handle

    def _start(self, client: Any, options: Options, blocking: bool = False) -> JobHandle:
        runner = actions.runner_for(client, options)
        try:
            from mr_dag.api.submit import submit

            return submit(self._action(), runner, options, blocking=blocking)
        except BaseException:
            runner.close()
            raise

    def _action(self) -> Action:
        from mr_dag.api.submit import Action
        from mr_dag.task.commit import RequireCheck

        targets = tuple(output.target() for output in self.outputs)
        checks = tuple(RequireCheck(o.require, o.name) for o in self.outputs if o.require)
        names = ", ".join(self.destinations)
        label = f"together({names})" if names else targets[0].label
        consulted = tuple(path for output in self.outputs for path in output.consulted)
        return Action(targets, label, self.destinations, checks, consulted=consulted)

    def _steps(self) -> list[str]:
        return [node.describe() for node in self.nodes] + [out.describe() for out in self.outputs]


def together(*unnamed: Job, **jobs: Job) -> Job:
    """One job with several outputs, which commit only when all are staged and pass their gates.

    The steps that they share run once.
    """
    if unnamed or not jobs:
        raise TypeError("together takes jobs by name: together(events=..., rejects=...)")
    for name, job in jobs.items():
        if not name.isidentifier():
            raise ValueError(f"an output's name must be a Python identifier, not {name!r}")
        if not isinstance(job, Job):
            raise TypeError(
                f"{name} must be a Job, as write_text() and the other sinks return, "
                f"not {type(job).__name__}"
            )
        if job.outputs[0].name:
            raise TypeError(f"{name} comes from together(); give all the outputs to one call")
    return Job(tuple(replace(job.outputs[0], name=name) for name, job in jobs.items()))
