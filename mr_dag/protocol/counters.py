"""The names of the built-in counters that one module counts and another reads."""

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It loads msgspec, which the command line's help does without.
    from mr_dag.protocol.reports import Counters

#: Starts every built-in name, and no name of the user's.
PREFIX = "mr."
INPUT_RECORDS = "mr.input.records"
INPUT_BYTES = "mr.input.bytes"
OUTPUT_RECORDS = "mr.output.records"
OUTPUT_BYTES = "mr.output.bytes"
OUTPUT_FILES = "mr.output.files"
SHUFFLE_RECORDS = "mr.shuffle.records"
SHUFFLE_BYTES = "mr.shuffle.bytes"
REUSED_TASKS = "mr.cache.reused_tasks"
REUSED_BYTES = "mr.cache.reused_bytes"
SKIPPED = "mr.skipped"
REDUCE_KEYS = "mr.reduce.keys"
UNCOMBINED_RECORDS = "mr.reduce.uncombined_records"
UNCOMBINED_KEYS = "mr.reduce.uncombined_keys"
UNCOMBINED_OUTPUT_BYTES = "mr.reduce.uncombined_output_bytes"
#: These two go by the side of the join.
JOIN_RECORDS = {"left": "mr.join.left_records", "right": "mr.join.right_records"}
JOIN_MATCHED = {"left": "mr.join.matched_left", "right": "mr.join.matched_right"}


def named(total: str, output: str) -> str:
    """One output's share of a total, such as ``mr.output.events.records``."""
    return total.replace("mr.output.", f"mr.output.{output}.") if output else total


def of_output(counters: Counters, output: str) -> Counters:
    """The job's counters as one output sees them: the ``mr.output`` totals are its own."""
    return of_job(counters, [output])


def of_job(counters: Counters, outputs: Collection[str]) -> Counters:
    """With the ``mr.output`` totals summed over these outputs."""
    return counters | {
        total: sum(counters.get(named(total, output), 0) for output in outputs)
        for total in (OUTPUT_RECORDS, OUTPUT_BYTES, OUTPUT_FILES)
        if total in counters
    }
