"""The logical plan: the steps that a dataset is made of, as the user gave them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from mr_dag.input.base import Reader
from mr_dag.protocol.calls import PLAIN, Calls
from mr_dag.protocol.rewriting import Rewriter

if TYPE_CHECKING:
    from mr_dag.output.formats.base import SourceColumns

Function = Callable[..., Any]
#: A function, a column's name, or several names that make a tuple.
Selector = Function | str | tuple[str, ...]
How = Literal["inner", "left", "right", "outer", "semi", "anti"]
#: The joins that give left records, and not pairs.
FILTERING = ("semi", "anti")
StepKind = Literal["map", "flat_map", "filter", "map_batches", "map_partitions"]


@dataclass(frozen=True, repr=False)
class Reducer:
    """A built-in reducer, such as ``mr.sum``. It combines by itself, on whole columns."""

    name: Literal[
        "sum", "count", "min", "max", "mean", "std", "first", "last",
        "count_distinct", "approx_distinct", "quantile", "top",
    ]  # fmt: skip
    k: int = 0
    key: Function | None = None
    q: float = 0

    def __repr__(self) -> str:
        arguments = {"top": f"({self.k})", "quantile": f"({self.q})"}
        return f"mr.{self.name}{arguments.get(self.name, '')}"


class Adapted(partial[Any]):
    """``Adapted(adapter, fn)`` calls ``adapter(fn, ...)``, and stands for the user's ``fn``.

    It is ``fn`` that errors name, that is set up, and whose templates are rendered.
    """


class Share(NamedTuple):
    """The records whose random draw, from 0 to 1, lies from ``low`` up to ``high``."""

    low: float
    high: float
    #: Shares with one salt make the same draws.
    salt: str


@dataclass(frozen=True)
class RowProperties:
    """What the planner knows about a dataset without reading its records."""

    #: The columns that a source or a step declares. Rows may have others too.
    column_names: tuple[str, ...] = ()
    #: The maximum number of samples on a path to the dataset, by their salt and use of a key.
    sample_depths: Counter[tuple[str, bool]] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class Node(ABC):
    #: Not in ``repr``, which would recurse through every path to every source.
    parents: tuple[Node, ...] = field(repr=False)
    #: The names of the fields that may hold the user's functions.
    function_fields: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def describe(self) -> str:
        """The step, as it was written."""

    def selectors(self) -> tuple[Selector | None, ...]:
        """The key of each parent's records, in a step that has any."""
        return ()

    def __deepcopy__(self, _: object) -> Self:
        """Nodes are immutable, and copying a long pipeline would exceed the recursion limit."""
        return self

    def with_parents(self, *parents: Node) -> Self:
        return replace(self, parents=parents)

    def rewritten(self, rewriter: Rewriter) -> Self:
        """This step, with its paths, parameters and functions passed through ``rewriter``."""
        changes = {
            name: rewriter.function(value)
            for name in self.function_fields
            if callable(value := getattr(self, name)) or isinstance(value, Reducer)
        }
        return replace(self, **changes)


@dataclass(frozen=True, eq=False)
class Read(Node):
    reader: Reader
    parents: tuple[Node, ...] = field(default=(), kw_only=True)

    def describe(self) -> str:
        return self.reader.describe()

    def rewritten(self, rewriter: Rewriter) -> Self:
        return replace(self, reader=self.reader.rewritten(rewriter))


@dataclass(frozen=True, eq=False)
class Persisted(Read):
    """The parts that an earlier job has left."""

    #: What that job knew of the types of its source's columns.
    columns: SourceColumns | None
    #: How many persisted datasets its lineage leads through, itself included.
    generation: int
    properties: RowProperties = field(default_factory=RowProperties)
    #: ``Plan.max_origin_tasks`` of the job that made it.
    origin_tasks: int = 1


@dataclass(frozen=True, eq=False)
class Apply(Node):
    kind: StepKind
    function: Function
    calls: Calls = PLAIN
    function_fields = ("function",)

    def describe(self) -> str:
        return f"{self.kind}({', '.join([name_of(self.function), *self.calls.keywords()])})"


@dataclass(frozen=True, eq=False)
class Union(Node):
    def describe(self) -> str:
        return f"union of {len(self.parents)}"


@dataclass(frozen=True, eq=False)
class Shuffle(Node):
    """A step that may regroup its records into ``partitions`` reduce tasks."""

    partitions: int | None


@dataclass(frozen=True, eq=False)
class MapReduce(Shuffle):
    mapper: Function
    reducer: Function | Reducer
    combiner: Function | Reducer | None
    order_by: Function | None
    partitioner: Function | None
    function_fields = ("mapper", "reducer", "combiner", "order_by", "partitioner")

    def describe(self) -> str:
        return f"map_reduce({name_of(self.mapper)}, {name_of(self.reducer)})"


@dataclass(frozen=True, eq=False)
class Aggregate(Shuffle):
    by: tuple[str, ...]
    #: (output name, input column or ``None``, built-in reducer)
    outputs: tuple[tuple[str, str | None, Reducer], ...]

    def describe(self) -> str:
        return f"aggregate({', '.join([*self.by, *(output[0] for output in self.outputs)])})"

    def rewritten(self, rewriter: Rewriter) -> Self:
        outputs = tuple((name, column, rewriter.function(r)) for name, column, r in self.outputs)
        return replace(self, outputs=outputs)


@dataclass(frozen=True, eq=False)
class Keyed(Node):
    key: Selector | None
    function_fields = ("key",)

    def selectors(self) -> tuple[Selector | None, ...]:
        return (self.key,)


@dataclass(frozen=True, eq=False)
class Sort(Shuffle, Keyed):
    reverse: bool | tuple[bool, ...]

    def describe(self) -> str:
        return f"sort({name_of(self.key) if self.key else ''})"


@dataclass(frozen=True, eq=False)
class Distinct(Shuffle, Keyed):
    def describe(self) -> str:
        return f"distinct({name_of(self.key) if self.key else ''})"


@dataclass(frozen=True, eq=False)
class Permute(Shuffle):
    seed: int

    def describe(self) -> str:
        return f"shuffle(seed={self.seed})"


@dataclass(frozen=True, eq=False)
class Sample(Keyed):
    share: Share

    def describe(self) -> str:
        return f"sample({self.share.high - self.share.low:g})"


@dataclass(frozen=True, eq=False)
class Limit(Node):
    n: int

    def describe(self) -> str:
        return f"limit({self.n})"


@dataclass(frozen=True, eq=False)
class CoGroup(Shuffle):
    """Its parents are the left side and the right."""

    left_on: Selector
    right_on: Selector
    function_fields = ("left_on", "right_on")

    def describe(self) -> str:
        return f"cogroup({name_of(self.left_on)}, {name_of(self.right_on)})"

    def selectors(self) -> tuple[Selector | None, ...]:
        return self.left_on, self.right_on


@dataclass(frozen=True, eq=False)
class Join(CoGroup):
    how: How
    broadcast: bool
    merge: bool
    suffix: str | None

    def describe(self) -> str:
        return f"join({name_of(self.left_on)}, {name_of(self.right_on)}, {self.how})"


def in_order(*last: Node) -> list[Node]:
    """Each node that these are made from, once, after its parents."""
    done: dict[Node, None] = {}
    stack = list(reversed(last))
    while stack:
        if waiting := [parent for parent in stack[-1].parents if parent not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)


def name_of(function: Any) -> str:
    """What to call a function or a selector in a plan or an error."""
    if isinstance(function, Reducer | str | tuple):
        return repr(function)
    if isinstance(function, itemgetter):
        return f"[{', '.join(map(repr, function.__reduce__()[1]))}]"
    while isinstance(function, partial):
        function = function.args[0] if isinstance(function, Adapted) else function.func
    return str(getattr(function, "__name__", type(function).__name__))
