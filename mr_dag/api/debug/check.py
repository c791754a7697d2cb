"""Find the functions that cannot travel, or that make a job's answer depend on how it is run.

Each step gets a sample of its real input: whole, and then in splits that run in another order.
"""

import pickle
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from mr_dag import nodes
from mr_dag.api.debug.compare import difference, sort_key
from mr_dag.api.debug.sample import Sample, joined, outputs_of, read_sample, sample_of
from mr_dag.api.submit import Action
from mr_dag.errors import UserCodeError
from mr_dag.local import LocalRunner
from mr_dag.nodes import Apply, Function, MapReduce, Node, Reducer, Shuffle, name_of
from mr_dag.operators.combiner import combine
from mr_dag.operators.reducers.fold import Fold
from mr_dag.operators.reducers.scalars import as_combined
from mr_dag.records.columns import column, values_of
from mr_dag.records.display import format_record
from mr_dag.records.keys import canonical
from mr_dag.records.snapshot import dumps, restore, snapshot
from mr_dag.shipping import bundle
from mr_dag.task.attempt import set_up
from mr_dag.task.failures import Fault, blamed
from mr_dag.task.pipeline.codegen import outputs
from mr_dag.task.pipeline.values import Values
from mr_dag.task.user_context import Context, Scope, entered

_MOST_KEYS = 2000
#: What a partitioner chooses among, unless its step sets a number.
_PARTITIONS = 16
_WHY = "It may be random, read the clock, or keep state between records."


def check(action: Action) -> None:
    # Restore the random generators, so that calling check() does not change a seeded script.
    with bundle.draws_undone(action):
        _check_shipping(action)
        _check_samples(action)


def _check_shipping(action: Action) -> None:
    plan = action.plan(LocalRunner())
    seen: set[object] = set()
    for builder in plan.builders:
        bundle.dumps(builder.splits, seen)
    bundle.pack((plan.stages, plan.checks, action.destinations), seen)


def _check_samples(action: Action) -> None:
    samples: dict[Node, Sample] = {}
    for node in action.nodes:
        if isinstance(node, nodes.Read):
            samples[node] = read_sample(node.reader)
            continue
        inputs = [samples[parent] for parent in node.parents]
        samples[node] = sample_of(node.with_parents(*(sample.cut(1) for sample in inputs)))
        if isinstance(node, MapReduce):
            pairs = _check_step("mapper", Apply((), "flat_map", node.mapper), inputs[0])
            if not isinstance(node.reducer, Reducer):
                _check_reducer(node, node.reducer, pairs)
        elif isinstance(node, Apply) and not _takes_batches(node):
            _check_step(f"{node.kind} function", node, inputs[0])
        for key, sample in zip(node.selectors(), inputs, strict=False):
            if callable(key):
                _check_step("key function", Apply((), "map", key), sample)
        if isinstance(node, MapReduce | nodes.Aggregate):
            _check_repeatable(node, inputs[0])
    for target in action.targets:
        _check_batching(nodes.in_order(target.node), samples)


def _takes_batches(node: Node) -> bool:
    return isinstance(node, Apply) and node.kind in ("map_batches", "map_partitions")


def _check_step(role: str, step: Apply, sample: Sample) -> list[Any]:
    whole = values_of(joined(outputs_of(step.with_parents(sample.cut(1)))))
    for splits in (3, 8):
        parts = outputs_of(step.with_parents(sample.cut(splits, backwards=True)))
        if found := difference(whole, values_of(joined(parts[::-1]))):
            keys = [pair[0] for pair in found if isinstance(pair, tuple | list) and pair]
            place = f" at the key {keys[0]!r:.200}" if role == "mapper" and keys else ""
            raise UserCodeError(
                f"The {role} {name_of(step.function)} differs{place}: it gave "
                f"{_quote_record(found[0])}, "
                f"and {_quote_record(found[1])} when the same records came in {splits} splits. "
                f"{_WHY}"
            )
    return whole


def _check_repeatable(node: MapReduce | nodes.Aggregate, sample: Sample) -> None:
    """Try the functions that only the engine calls: a partitioner, and the key of ``mr.top``."""
    step = node.with_parents(sample.cut(1))
    reducers = [node.reducer] if isinstance(node, MapReduce) else [o[2] for o in node.outputs]
    suspects = [
        f"key function {name_of(reducer.key)}"
        for reducer in reducers
        if isinstance(reducer, Reducer) and reducer.key
    ]
    if isinstance(node, MapReduce) and node.partitioner:
        suspects.append(f"partitioner {name_of(node.partitioner)}")
        step = replace(step, partitions=node.partitions or _PARTITIONS)
    if not suspects:
        return
    runs = zip(outputs_of(step), outputs_of(step), strict=True)
    for partition, (first, second) in enumerate(runs):
        if found := difference(values_of(first), values_of(second)):
            raise UserCodeError(
                f"The {' or the '.join(suspects)} differs: partition {partition} got "
                f"{_quote_record(found[0])}, and then {_quote_record(found[1])} from the same "
                f"records. {_WHY}"
            )


def _check_reducer(node: MapReduce, reducer: Function, pairs: list[Any]) -> None:
    table: defaultdict[Any, list[Any]] = defaultdict(list)
    keys: dict[Any, Any] = {}
    for key, value in pairs:
        table[canonical(key)].append(value)
        keys.setdefault(canonical(key), key)
    largest = sorted(table, key=lambda form: -len(table[form]))[:_MOST_KEYS]
    groups = [(keys[form], dumps(table[form])) for form in largest]
    try:
        with entered(Scope(Context("reduce", 0, 0, "local", "local"))), ExitStack() as stack:
            set_up(stack, [reducer, node.combiner, node.order_by], lambda: "the sample")
            _compare_groups(node, reducer, groups)
    except Fault as fault:
        error = UserCodeError(fault.failure.message)
        error.remote_traceback = fault.failure.traceback
        raise error from fault.__cause__


def _compare_groups(node: MapReduce, reducer: Function, groups: list[tuple[Any, bytes]]) -> None:
    def answer(key: Any, values: list[Any]) -> list[Any]:
        with blamed("reducer", reducer, lambda: f"the key {key!r:.200}"):
            if order_by := node.order_by:
                values.sort(key=lambda value: canonical(order_by(value)))
            return restore(
                [snapshot(r) for r in outputs(reducer(key, Values(iter(values))), "reducer")]
            )

    expected = [answer(key, pickle.loads(values)) for key, values in groups]
    for (key, values), first in reversed(list(zip(groups, expected, strict=True))):
        if found := difference(first, answer(key, pickle.loads(values))):
            order = f", or its order_by {name_of(node.order_by)}," if node.order_by else ""
            raise UserCodeError(
                f"The reducer {name_of(reducer)}{order} differs at the key {key!r:.200}: it gave "
                f"{_quote_record(found[0])}, and then {_quote_record(found[1])} for the same "
                f"values. {_WHY}"
            )
        if not node.combiner or node.order_by:
            continue
        for times, combined in _combiner_runs(node.combiner, key).items():
            if found := difference(first, answer(key, combined(pickle.loads(values)))):
                raise UserCodeError(
                    f"The combiner {name_of(node.combiner)} changes the answer for the key "
                    f"{key!r:.200}: {_quote_record(found[0])} without it, and "
                    f"{_quote_record(found[1])} when it "
                    f"runs {times}. It may run any number of times, on any run of the values."
                )


def _combiner_runs(combiner: Function | Reducer, key: Any) -> dict[str, Function]:
    def once(values: list[Any]) -> list[Any]:
        if not values:
            return []
        if isinstance(combiner, Reducer):
            return _fold(combiner, values)
        with blamed("combiner", combiner, lambda: f"the key {key!r:.200}"):
            return combine(combiner, key, values)

    def in_parts(values: list[Any]) -> list[Any]:
        cut = -(-len(values) // 3)
        return once(values[:cut]) + once(values[cut:])

    return {
        "once": once,
        "on two parts": in_parts,
        "several times": lambda values: once(once(in_parts(values[:-1])) + values[-1:]),
    }


def _fold(combiner: Reducer, values: list[Any]) -> list[Any]:
    fold = Fold([(None, combiner)])
    states = fold.init({None: column(list(map(snapshot, values)))})
    (state,) = fold.merge(states, np.zeros(len(values), np.int64), 1)
    return values_of(as_combined(state))


def _check_batching(order: list[Node], samples: dict[Node, Sample]) -> None:
    """A batch's output may depend on its extent, as partial counts do, but the job's may not."""
    suspects = [name_of(n.function) for n in order if isinstance(n, Apply) and _takes_batches(n)]
    if not suspects:
        return
    answers = []
    for splits in (1, 3):
        copies: dict[Node, Node] = {}
        for node in order:
            if isinstance(node, nodes.Read):
                copies[node] = samples[node].cut(splits)
            else:
                copy = node.with_parents(*(copies[parent] for parent in node.parents))
                copies[node] = replace(copy, partitions=1) if isinstance(copy, Shuffle) else copy
        answers.append(sorted(values_of(joined(outputs_of(copies[order[-1]]))), key=sort_key))
    if found := difference(*answers):
        raise UserCodeError(
            f"The answer depends on how the input is cut into batches for {', '.join(suspects)}: "
            f"one split gave {_quote_record(found[0])}, and three gave {_quote_record(found[1])}."
        )


def _quote_record(record: Any) -> str:
    return format_record(record)[:200]
