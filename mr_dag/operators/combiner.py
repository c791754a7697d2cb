"""Run the user's combiner over a map task's pairs, before they are shuffled."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from mr_dag.errors import UserCodeError
from mr_dag.nodes import Adapted, Function
from mr_dag.records.columns import Column, Rows, column, concat, cut, rows_of, values_of
from mr_dag.records.factorize import Numbers
from mr_dag.records.keys import canonical
from mr_dag.records.object_sizes import OBJECT_BYTES
from mr_dag.records.snapshot import restore, snapshot
from mr_dag.records.sort_keys import factorize, stable_order
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import blamed
from mr_dag.task.pairs import folded
from mr_dag.task.pipeline.codegen import outputs
from mr_dag.task.pipeline.outputs import Batch
from mr_dag.task.pipeline.values import Values

#: Values of so many bytes are still in the processor's cache when they are combined.
_FRESH_BYTES = 1 << 20
#: Each round has a cost for each key. So while there is room, keys gather this many values for a
#: call of a combiner, or this many for a fold.
_VALUES_A_CALL, _VALUES_A_FOLD = 8, 3
_NOTHING = object()

Pairs = tuple[Column, list[Any]]


def combined(context: TaskContext, combiner: Function, batches: Iterable[Batch]) -> Iterator[Rows]:
    """Fewer pairs. A key stays in the buffer, to be combined again, while that frees room."""
    folds = isinstance(combiner, Adapted) and combiner.func is folded
    merge, gathered = (_fold, _VALUES_A_FOLD) if folds else (_call, _VALUES_A_CALL)
    keys: list[Column] = []
    values: list[Any] = []
    # The first ``kept`` pairs have been combined. ``size`` is at least that of all of the pairs.
    kept = size = 0
    due = _FRESH_BYTES

    def merged() -> Pairs:
        every = concat(keys)
        groups, uniques = factorize(every)
        context.combined_keys.add(every.slice(kept), groups[kept:])
        return merge(combiner, uniques, groups, values)

    for batch in batches:
        keys.append(batch.key_column())
        values += batch.objects()
        size += batch.size
        full = size >= context.buffer_bytes
        if not full and (size < due or len(values) < gathered * kept):
            continue
        uniques, values = merged()
        keys, kept = [uniques], len(values)
        if full or not folds:
            # A combined value, such as a set, may be as large as all that went into it.
            rows = rows_of(key=uniques, value=column(values))
            size = 2 * rows.nbytes + OBJECT_BYTES * len(rows)
            if size >= context.buffer_bytes // 2:
                keys, values, kept, size = [], [], 0, 0
                yield rows
        # A combiner reads what it has kept again, so new values must pay for that.
        due = max(size + _FRESH_BYTES, 0 if folds else 6 * size)
    if values and (last := merged())[1]:
        yield rows_of(key=last[0], value=column(last[1]))


def _fold(combiner: Any, keys: Column, groups: Numbers, values: list[Any]) -> Pairs:
    """The function of ``reduce_by_key`` takes the values as they came, with no list for a key."""
    function, totals, group = combiner.args[0], [_NOTHING] * len(keys), 0
    with blamed("combiner", combiner, lambda: f"the key {values_of(keys)[group]!r:.200}"):
        for group, value in zip(groups.tolist(), values, strict=True):
            total = totals[group]
            totals[group] = value if total is _NOTHING else function(total, value)
    return keys, totals


def _call(combiner: Function, keys: Column, groups: Numbers, values: list[Any]) -> Pairs:
    grouped = np.fromiter(values, object, len(values)).take(stable_order(groups, len(keys)))
    counts = np.bincount(groups)
    lists = cut(grouped.tolist(), [0, *np.cumsum(counts).tolist()])
    several, key = np.flatnonzero(counts > 1), None
    with blamed("combiner", combiner, lambda: f"the key {key!r:.200}"):
        for group, key in zip(several.tolist(), values_of(keys.take(several)), strict=True):
            lists[group] = combine(combiner, key, lists[group])
    keys = keys.take(np.repeat(np.arange(len(lists)), list(map(len, lists))))
    return keys, list(chain.from_iterable(lists))


def combine(combiner: Function, key: Any, values: list[Any]) -> list[Any]:
    kept = []
    for pair in outputs(combiner(key, Values(iter(values))), "combiner"):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UserCodeError(f"it must yield (key, value), and gave {pair!r:.200}")
        if pair[0] is not key and canonical(pair[0]) != canonical(key):
            raise UserCodeError(f"it changed the key to {pair[0]!r:.200}")
        kept.append(snapshot(pair[1]))
    return restore(kept)
