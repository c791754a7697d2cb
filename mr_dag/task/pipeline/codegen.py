"""Fuse per-record steps into one generated function, so that a record costs only the user's calls.

A filter, then a mapper, becomes in outline::

    for r0 in records:
        try:
            if not f0(r0): continue
            for r2 in f1(r0):
                key, value = r2
                keys.append(key); values.append(value)
                room -= size_of(key) + size_of(value)
                if len(keys) >= limit or room <= 0: yield
        except Exception as error:
            collector.failed(error)

``fast_path`` and ``measuring`` write the lines that keep an output.
The line on which an exception leaves the function tells which step raised it.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Literal, NamedTuple

from mr_dag.errors import UserCodeError
from mr_dag.records.object_sizes import SCALARS, size_of
from mr_dag.task.pipeline import fast_path
from mr_dag.task.pipeline.measuring import measuring
from mr_dag.task.program import Role

#: What is kept of each record: itself; itself and ``last(record)`` as its key; the key and value
#: that it consists of; or those and ``last(value)`` as the value's order. With "keyed by name",
#: ``last`` is a ``ColumnPicker``.
Shape = Literal["records", "keyed", "keyed by name", "pairs", "ordered pairs"]
PAIRED = "pairs", "ordered pairs"
#: "pair" is the mapper ``pairs.pair``, which a tuple passes unchanged, and so without a call.
LoopRole = Role | Literal["pair"]
#: Who copies a value, in case user code changes it later: ``records.snapshot``, whose usual cases
#: the loop spells out; the sink, as it encodes it; or nobody, since no user code holds it.
#: A "dict sink" would only copy a flat dict, which the fast path does for it.
Copier = Literal["snapshot", "sink", "dict sink", "nobody"]
#: In ``Loop.steps_by_line``: the ``last`` function, the unpacking of a pair, the copy of a value.
LAST, PAIR, COPY = -1, -2, -3
_ITERABLES = GeneratorType, list
#: A call that returns one of these has run none of the function's body.
LAZY = frozenset({GeneratorType, CoroutineType, AsyncGeneratorType})
_BUILT_INS = "type", "len", "str", "int", "tuple", "dict"
_COLLECTOR_FIELDS = (
    *("keys", "orders", "values", "starts", "tally", "limit", "room", "alike"),
    *("atoms", "snapshot", "position", "avoid", "counts"),
)

# A returned list of strings, as from ``str.split``, is kept in one step if there is room.
_WHOLE_LIST = """\
if type(out) is list and len(out) > 3 and len(values) + len(out) < most_whole and room > 0:
    for value in out:
        if type(value) is not str: break
    else: values += out; room -= len("".join(out)); left = 1; alike &= texts; continue
""".splitlines()


def _picking(result: str, picker: str, record: str) -> list[str]:
    """Lines that call a ``ColumnPicker``'s getter, and choose another if it does not fit the row.

    The getter starts as ``None``, so that the first call raises ``TypeError`` and chooses one.
    """
    call = f"{result} = get_{picker}({record})"
    choose = f"get_{picker} = {picker}.choose_getter({record})"
    return [f"try: {call}", f"except (TypeError, LookupError): {choose}; {call}"]


class Loop(NamedTuple):
    #: ``function(records, collector, last, *steps)`` yields whenever the buffer is full.
    function: Callable[..., Iterator[None]]
    #: For each line, the index of the step that it runs, or one of the three names above.
    steps_by_line: dict[int, int]


@lru_cache(maxsize=256)
def fuse(
    roles: tuple[LoopRole, ...],
    shape: Shape,
    copier: Copier,
    careful: bool,
    measures: bool,
    usual: fast_path.Usual,
) -> Loop:
    """``careful`` keeps what is needed to undo a record, or to name it after a crash.

    Without ``measures``, the caller takes the bytes of all the records from ``collector.room``.
    """
    lines: list[str] = []
    steps_by_line = {}
    depth = 0

    def add(step_index: int, *texts: str) -> None:
        for text in texts:
            lines.append("    " * depth + text)
            steps_by_line[len(lines)] = step_index

    parameters = ["records", "collector", "last", *(f"f{step}" for step in range(len(roles)))]
    add(0, f"def loop({', '.join(parameters)}, *, {', '.join(f'{n}={n}' for n in _BUILT_INS)}):")
    depth = 1
    # Local variables are the fastest to read.
    add(0, *(f"{name} = collector.{name}" for name in _COLLECTOR_FIELDS))
    add(0, "mark, left, index, held = 0, 1, collector.latest_position(), NO_RUN")
    add(
        0,
        "get_last = None",
        *(f"get_f{n} = None" for n, role in enumerate(roles) if role == "pick"),
    )
    texts = usual.signatures == (("value", fast_path.Signature(str)),)
    add(0, "most_whole = limit if str in atoms else 0", f"texts = {texts}")
    save = "collector.room, collector.alike = room, alike"
    pause = f"{save}; yield; room, alike, held = collector.room, collector.alike, NO_RUN"
    add(0, "for r0 in records:")
    depth = 2
    if careful:
        # Flush between records where that will do, since a flushed output cannot be taken back.
        add(0, f"if len(tally) >= limit or room <= 0: left = 1; {pause}")
        add(0, "position[0] = index = index + 1", "mark = len(tally)")
        add(0, "if counts: collector.settle()")
        add(0, "if index in avoid: collector.leave_out(); continue")
    add(0, "try:")
    depth = 3
    record = "r0"
    for step, role in enumerate(roles):
        result = f"r{step + 1}"
        if role == "filter":
            add(step, f"verdict = f{step}({record})", "if not verdict: continue")
            add(step, "if verdict is not True and type(verdict) in LAZY: refuse_lazy(verdict)")
            continue
        if role == "pair":
            add(step, f"if type({record}) is not tuple: f{step}({record})")
            continue
        if role == "map":
            add(step, f"{result} = f{step}({record})")
        elif role == "pick":
            add(step, *_picking(result, f"f{step}", record))
        else:
            arguments = f"{record}[0], {record}[1]" if role == "reducer" else record
            add(step, f"out = f{step}({arguments})")
            add(step, f"if type(out) not in ITERABLES: out = outputs(out, {role!r})")
            if step == len(roles) - 1 and shape == "records" and not careful:
                add(COPY, *_WHOLE_LIST)
            add(step, f"for {result} in out:")
            depth += 1
        record = result
    paired = shape in PAIRED
    add(PAIR, f"key, value = {record}" if paired else f"value = {record}")
    if shape == "keyed":
        add(LAST, "key = last(value)")
    elif shape == "keyed by name":
        add(LAST, *_picking("key", "last", "value"))
    elif shape == "ordered pairs":
        add(LAST, "order = last(value)")
    if copier == "sink":
        add(COPY, "if type(value) not in atoms: value = snapshot(value)")
    copies = paired or copier == "snapshot"
    lists = {"values": "value"} if shape == "records" else {"keys": "key", "values": "value"}
    lists |= {"orders": "order"} if shape == "ordered pairs" else {}
    if usual.runs:
        lists = {"starts": "len(keys)"} | lists
    if usual.signatures:
        fast_copies = copies or copier == "dict sink"
        add(COPY, *fast_path.lines(usual, record if paired else None, fast_copies, lists))
        add(COPY, "if left > 0:", "    alike, held = False, NO_RUN")
        depth += 1
    if copier == "dict sink":
        add(COPY, "value = snapshot(value)")
    if paired:
        add(PAIR, f"if type({record}) is not tuple: check_pair({record})")
    for name in measured(shape, measures):
        add(COPY, *measuring(name, copy=copies and name == "value"))
    add(COPY, *(f"{name}.append({item})" for name, item in lists.items()))
    # Counting down from 256 makes no new int, and so is cheaper than asking for the length.
    add(COPY, "left -= 1", "if left > 0 and room > 0: continue")
    depth -= bool(usual.signatures)
    # A careful loop lets the record in hand overfill the batch once before it flushes within it.
    free = f"{'2 * ' * careful}limit - len(tally)"
    full = "room <= -collector.budget" if careful else "room <= 0"
    add(COPY, f"if {free} <= 0 or {full}: mark = -1; {pause}", f"left = min({free}, 256)")
    depth = 2
    add(0, "except (Exception, SystemExit) as error:")
    add(0, "    collector.failed(error, mark); held = NO_RUN")
    depth = 1
    add(0, save)
    namespace: dict[str, Any] = {
        **fast_path.CLASSES,
        "ITERABLES": _ITERABLES,
        "LAZY": LAZY,
        "NO_RUN": object(),
        "SCALARS": SCALARS,
        "size_of": size_of,
        "refuse_lazy": refuse_lazy,
        "outputs": outputs,
        "check_pair": _check_pair,
    }
    exec(compile("\n".join(lines), "<mr_dag loop>", "exec"), namespace)
    return Loop(namespace["loop"], steps_by_line)


def measured(shape: Shape, measures: bool) -> list[str]:
    """The variables that a loop looks into."""
    has = {"key": shape != "records", "order": shape == "ordered pairs", "value": measures}
    return [name for name, present in has.items() if present]


def outputs(returned: Any, role: str) -> Iterable[Any]:
    """The outputs of a function that gives any number of them."""
    if type(returned) in _ITERABLES:
        return returned  # type: ignore[no-any-return]
    if returned is None:
        return ()
    single = (str, bytes, dict) if role == "flat_map" else (str, bytes, dict, tuple)
    # A pydantic model would iterate over its fields.
    is_model = hasattr(returned, "model_fields_set")
    if isinstance(returned, single) or is_model or not isinstance(returned, Iterable):
        raise UserCodeError(
            f"it returned the {type(returned).__name__} {returned!r:.100}; "
            "yield it, or return a list of outputs"
        )
    return returned


def refuse_lazy(verdict: Any) -> None:
    if isinstance(verdict, CoroutineType):
        verdict.close()  # Or Python would also warn that it was never awaited.
    raise UserCodeError(
        f"it returned a {type(verdict).__name__}, which is true whatever the record; "
        "return the answer itself, with any() or all(), or await it in an async def"
    )


def _check_pair(pair: Any) -> None:
    if not isinstance(pair, tuple | list):
        raise ValueError(f"got the {type(pair).__name__} {pair!r:.100}")
