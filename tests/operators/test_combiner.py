"""When the user's combiner is called."""

from types import SimpleNamespace
from unittest import mock

import pytest

import mr_dag as mr
from mr_dag.operators.combiner import combined
from mr_dag.records.columns import values_of
from mr_dag.task.pipeline.outputs import Batch


@pytest.mark.parametrize(("room", "most_a_call"), [(1 << 28, 6), (1 << 23, 2)])
def test_keys_gather_values_for_a_call_only_while_there_is_room(room, most_a_call):
    gathered = []

    def joined(key, texts):
        texts = list(texts)
        gathered.append(len(texts))
        yield key, "".join(texts)

    context = SimpleNamespace(buffer_bytes=room, combined_keys=mock.Mock())
    batches = (Batch(["a", "b"], [], [text, text.upper()], 1 << 23) for text in "uvwxyz")
    (rows,) = combined(context, joined, batches)
    assert dict(zip(*map(values_of, rows.columns), strict=True)) == {"a": "uvwxyz", "b": "UVWXYZ"}
    assert max(gathered) == most_a_call


@pytest.mark.parametrize("task_memory", ["1MB", "1GB"])
def test_reduce_by_key_folds_in_order_and_may_change_its_first_argument(task_memory):
    shared = {"seen": []}

    def reused(n):
        shared["seen"][:] = [n]
        return (n % 5, 1.0, True)[n % 3], shared

    def extended(total, value):
        total["seen"] += value["seen"]
        return total

    expected = {}
    for n in range(30_000):
        expected.setdefault(reused(n)[0], {"seen": []})["seen"].append(n)
    totals = mr.from_items(range(30_000), splits=2).map(reused).reduce_by_key(extended)
    assert dict(totals.collect(local=True, task_memory=task_memory)) == expected
