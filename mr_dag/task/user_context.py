"""The attempt that user code is running in, as ``Counter`` and ``context`` find it."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Context:
    """Where user code is running."""

    phase: Literal["map", "reduce"]
    task: int
    #: Counts from 0.
    attempt: int
    host: str
    worker: str


@dataclass(eq=False)
class Scope:
    context: Context
    #: What user code has counted since its last record was accepted.
    counts: defaultdict[str, int | float] = field(default_factory=lambda: defaultdict(int))


_own: ContextVar[Scope | None] = ContextVar("mr_dag_scope", default=None)
_open: list[Scope] = []


def scope() -> Scope | None:
    # A thread that user code has started inherits no context variable.
    return _own.get() or (_open[-1] if _open else None)


def adopt(new: Scope) -> None:
    """For a call that runs in its own copy of the context variables, beside others."""
    _own.set(new)


@contextmanager
def entered(new: Scope) -> Iterator[None]:
    token = _own.set(new)
    _open.append(new)
    try:
        yield
    finally:
        _open.remove(new)
        _own.reset(token)
