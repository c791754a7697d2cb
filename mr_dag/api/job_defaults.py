"""Where ``persist``, ``collect`` and ``count`` run while a command or an operator builds a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from mr_dag.api.options import Options
from mr_dag.api.rewrite import JobRewriter
from mr_dag.nodes import Node
from mr_dag.protocol.rewriting import PathSet


class Consulted(list[str]):
    """The inputs of what has run while a job was built, as for a watermark."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """It counts in no fingerprint: what came of it is in the job's code."""
        return Consulted, ()

    def __deepcopy__(self, _: object) -> Consulted:
        return self


@dataclass(frozen=True)
class JobDefaults:
    #: Gives a client, an address or ``None``. It is called only if something runs.
    client: Callable[[], Any] = lambda: None
    local: bool = False
    #: Gives paths their credentials.
    paths: Callable[[PathSet], PathSet] | None = None
    #: The size of the cluster to plan a persisted dataset for, if not that of the real one.
    slots: int | None = None
    consulted: Consulted = field(default_factory=Consulted)

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[JobDefaults | None] = ContextVar("job_defaults", default=None)


def current() -> JobDefaults:
    return _current.get() or JobDefaults()


def with_defaults(node: Node, client: Any, keywords: dict[str, Any]) -> tuple[Node, Any, Options]:
    """What to run, where and how, for a call with these arguments."""
    defaults, options = current(), Options.of(keywords)
    if client is None and "local" not in keywords:
        client, options = defaults.client(), replace(options, local=defaults.local)
    if defaults.paths:
        node = JobRewriter(defaults.paths).nodes(node)[node]
    return node, client, options
