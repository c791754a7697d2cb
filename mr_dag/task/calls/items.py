"""What passes from step to step while several records are under way at once."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from inspect import iscoroutine
from typing import Any, NamedTuple

from mr_dag.errors import UserCodeError
from mr_dag.records.snapshot import snapshot
from mr_dag.task.pipeline import codegen
from mr_dag.task.pipeline.blocks import returned_columns
from mr_dag.task.program import Role

Counts = defaultdict[str, int | float]


@dataclass(eq=False, slots=True)
class Origin:
    """An input record or batch, which stands or falls with all that is made from it."""

    #: What user code has counted for it.
    counts: Counts = field(default_factory=lambda: defaultdict(int))
    #: It has been skipped, so nothing more need be made from it.
    skipped: bool = False


@dataclass(slots=True)
class Marker:
    """Not a record: every step passes it on in its place."""

    #: The bytes that it keeps in memory.
    size: int


@dataclass(slots=True)
class Failed(Marker):
    error: BaseException
    #: The index of the step that raised it.
    step: int


class Item(NamedTuple):
    origin: Origin
    #: A record, a batch or a ``Marker``.
    value: Any


def move(counts: Counts, to: Counts) -> None:
    while counts:
        name, amount = counts.popitem()
        to[name] += amount


def outputs_of(role: Role, record: Any, returned: Any) -> Iterable[Any]:
    """What a step gives for a record, from what its function returned."""
    if iscoroutine(returned):
        returned.close()  # Or Python would also warn that it was never awaited.
        raise UserCodeError("it returned a coroutine; make it an async def that awaits this")
    if role == "map":
        return (returned,)
    if role == "filter":
        if type(returned) in codegen.LAZY:
            codegen.refuse_lazy(returned)
        return (record,) if returned else ()
    if role == "map_batches":
        return returned_columns(returned)
    return codegen.outputs(returned, role)


def copied(record: Any) -> Any:
    """A record that waits must not change when the function that gave it goes on."""
    if type(record) is object:  # A sentinel is known by its identity alone.
        return record
    try:
        return snapshot(record, usable=True)
    except Exception:  # Between steps a record may be anything, such as an open response.
        return record
