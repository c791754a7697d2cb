"""List or rewrite the paths, parameters and functions of a job, and nothing else in it.

Airflow fills in its templates this way, and turns its connections into ``storage_options``.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from mr_dag.nodes import Adapted, Node, Reducer, in_order
from mr_dag.protocol.rewriting import PathSet

if TYPE_CHECKING:
    from mr_dag.api.job import Job
    from mr_dag.api.submit import Action


class JobRewriter:
    """Changes paths and parameters with the given functions, and lists what it has met.

    A parameter is an argument that ``functools.partial`` binds to one of the job's functions, or a
    value in the ``filters`` of ``read_parquet``.
    """

    def __init__(
        self,
        paths: Callable[[PathSet], PathSet] = lambda paths: paths,
        parameter: Callable[[str, Any], Any] = lambda name, value: value,
    ) -> None:
        self._change_paths = paths
        self.parameter = parameter
        self.path_sets: list[PathSet] = []
        #: The user's functions, sources and sinks, as rewritten.
        self.functions: list[Any] = []
        #: By id, so that a reducer that is also the combiner stays one object.
        self._reducers: dict[int, Reducer] = {}

    def job(self, job: Job) -> Job:
        """A copy of ``job``, visited in a fixed order from its first input to its outputs."""
        copies = self.nodes(*(output.node for output in job.outputs))
        outputs = (
            replace(
                output,
                node=copies[output.node],
                destination=output.destination.rewritten(self),
                require=self.function(output.require),
            )
            for output in job.outputs
        )
        return replace(job, outputs=tuple(outputs))

    def nodes(self, *last: Node) -> dict[Node, Node]:
        """A copy of each node that these are made from."""
        copies: dict[Node, Node] = {}
        for node in in_order(*last):
            copies[node] = node.rewritten(self).with_parents(*(copies[p] for p in node.parents))
        return copies

    def paths(self, paths: PathSet) -> PathSet:
        self.path_sets.append(paths)
        return self._change_paths(paths)

    def function(self, function: Any) -> Any:
        if isinstance(function, Reducer):
            if id(function) not in self._reducers:
                self._reducers[id(function)] = replace(function, key=self.function(function.key))
            return self._reducers[id(function)]
        if isinstance(function, Adapted):
            return Adapted(function.func, self.function(function.args[0]))
        if type(function) is partial:
            name = getattr(function.func, "__name__", "function")
            args = [self.parameter(f"{name}.{n}", value) for n, value in enumerate(function.args)]
            keywords = {k: self.parameter(f"{name}.{k}", v) for k, v in function.keywords.items()}
            function = partial(function.func, *args, **keywords)
        if function is not None:
            self.functions.append(function)
        return function


def path_sets(job: Job | Action) -> list[PathSet]:
    rewriter = JobRewriter()
    for node in job.nodes:
        node.rewritten(rewriter)
    for destination in job.destinations.values():
        destination.rewritten(rewriter)
    return rewriter.path_sets
