"""Work out which fields of each source a job reads, from its outputs back to its sources."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mr_dag import nodes
from mr_dag.nodes import Node, Selector, name_of
from mr_dag.operators.source_sink import Selection
from mr_dag.plan.operations import aggregate_output
from mr_dag.protocol.calls import PLAIN
from mr_dag.records.fields import split_nested_name
from mr_dag.shipping.field_reads import Read, Use, may_differ_on_workers, reads_of


@dataclass(frozen=True)
class Demand:
    """What later steps use of a dataset's records."""

    #: Each read, with the first step that makes it.
    reads: Mapping[Read, str]
    #: As in ``Selection``.
    restartable: bool = True
    installed: tuple[tuple[Any, frozenset[Read]], ...] = ()

    def __or__(self, other: Demand) -> Demand:
        installed = {id(each[0]): each for each in self.installed + other.installed}
        return Demand(
            {**other.reads, **self.reads},
            self.restartable and other.restartable,
            tuple(installed.values()),
        )

    @property
    def doubt(self) -> str | None:
        """If the records are rows, the step that may use more of them than named fields."""
        return next((who for r, who in self.reads.items() if r.path or type(r.what) is Use), None)

    def selection(self) -> Selection | None:
        if self.doubt:
            return None
        fields = tuple(sorted(str(read.what) for read in self.reads))
        return Selection(fields, self.restartable, self.installed)

    def describe(self) -> str:
        if not (selection := self.selection()):
            return f"all, since {self.doubt} may use the whole record"
        fields = ", ".join(map(repr, selection.fields)) or "none"
        return fields if self.restartable else f"{fields}; or all, with max_bad_records"


_NOTHING = Demand({})
#: The rows leave their task, or pass through calls that are too costly to make again.
_NO_RESTART = Demand({}, restartable=False)


def demands(ends: Iterable[tuple[Node, str]]) -> Mapping[Node, Demand]:
    """``ends`` are the datasets that leave the job, each with a name for its output."""
    found: defaultdict[Node, Demand] = defaultdict(lambda: _NOTHING)
    for node, label in ends:
        found[node] |= _whole(label)
    order = nodes.in_order(*found)
    uses = Counter(parent for node in order for parent in node.parents)
    slow = any(isinstance(node, nodes.Apply) and node.calls != PLAIN for node in order)
    for node in reversed(order):
        if uses[node] > 1 or slow:
            found[node] |= _NO_RESTART
        for parent, demand in zip(node.parents, _of_parents(node, found[node]), strict=True):
            found[parent] |= demand
    return found


def unread_keys(join: nodes.Join, later: Demand) -> list[tuple[str, ...]]:
    """For each side, the key columns that no step after the join reads."""
    found = []
    for side, key in enumerate((join.left_on, join.right_on)):
        selection = _of_side(join, side, later, key).selection()
        names = () if callable(key) else (key,) if isinstance(key, str) else key
        found.append(tuple(name for name in names if selection and name not in selection.fields))
    return found


def select_join_columns(
    join: nodes.Join, later: Demand, declared_names: Sequence[tuple[str, ...]]
) -> list[tuple[str, ...]]:
    """Of each side's ``declared_names``, those that the join or a later step may read."""
    selections = (demand.selection() for demand in _of_parents(join, later))
    return [
        tuple(name for name in names if not selection or name in selection.fields)
        for names, selection in zip(declared_names, selections, strict=True)
    ]


def _of_parents(node: Node, later: Demand) -> list[Demand]:
    who = node.describe()
    match node:
        case nodes.Apply(kind="map" | "flat_map" | "filter"):
            demand = _of_function(node.function, who)
            return [demand | later if node.kind == "filter" else demand]
        case nodes.Union():
            return [later] * len(node.parents)
        case nodes.MapReduce():
            return [_of_function(node.mapper, f"the mapper {name_of(node.mapper)}")]
        case nodes.Aggregate():
            return [_of_key(aggregate_output(node, 1).columns, who)]
        case nodes.Sort() | nodes.Distinct() | nodes.Sample() if node.key is not None:
            return [_of_key(node.key, who) | later | _NO_RESTART]
        case nodes.Sample() | nodes.Limit() | nodes.Permute():
            return [later | _NO_RESTART]
        case nodes.Join():
            keys = node.left_on, node.right_on
            return [
                _of_key(key, who) | _of_side(node, side, later, key) | _NO_RESTART
                for side, key in enumerate(keys)
            ]
    return [_whole(who)] * len(node.parents)


def _of_side(join: nodes.Join, side: int, later: Demand, key: Selector) -> Demand:
    if join.how in nodes.FILTERING:
        return _NOTHING if side else later
    if join.merge:
        if later.doubt:
            return _whole(later.doubt)
        # A right column gets the suffix only if the left row has that name too.
        bare = [Read((), str(read.what).removesuffix(join.suffix or "")) for read in later.reads]
        return later | Demand(dict.fromkeys(bare, join.describe()))
    reads: dict[Read, str] = {}
    # A matched row has its key column, so it is not empty. An unmatched row may lack that too.
    is_matched = join.how in ("inner", "right" if side == 0 else "left")
    settled = (Use.PRESENCE, Use.TRUTH) if is_matched and not callable(key) else (Use.PRESENCE,)
    for (path, what), who in later.reads.items():
        if not path or path[0] not in (0, 1):
            reads.setdefault(Read((), Use.WHOLE), who)
        elif path[0] == side and (path[1:] or what not in settled):
            reads.setdefault(Read(path[1:], what), who)
    return replace(later, reads=reads)


def _of_key(key: Selector, who: str) -> Demand:
    if callable(key):
        return _of_function(key, who)
    names = (key,) if isinstance(key, str) else key
    parents = (parent for name in names for parent, _ in split_nested_name(name))
    return Demand({Read((), name): who for name in (*names, *parents)})


def _of_function(function: Any, who: str) -> Demand:
    reads = reads_of(function)
    installed = ((function, reads),) if may_differ_on_workers(function) else ()
    return Demand(dict.fromkeys(reads, who), installed=installed)


def _whole(who: str) -> Demand:
    return Demand({Read((), Use.WHOLE): who})
