"""A join whose two sides are shuffled by key and merged."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa

from mr_dag.errors import UserCodeError
from mr_dag.input.base import Block
from mr_dag.nodes import FILTERING, How, Selector
from mr_dag.operators.matches import Matches
from mr_dag.operators.merged_rows import ColumnNames, Merge
from mr_dag.operators.selectors import keyed_rows
from mr_dag.protocol.counters import JOIN_RECORDS
from mr_dag.protocol.reports import KeyKind
from mr_dag.protocol.status import Outcome
from mr_dag.records import frames
from mr_dag.records.columns import Column, Ints, Rows, holds_dicts, rows_of, tuples
from mr_dag.records.keys import has_none, kind_names
from mr_dag.records.row_sizes import cuts, row_bytes, small_parts
from mr_dag.shuffle.buffer import BatchBuffer
from mr_dag.shuffle.external_sort import Sorter
from mr_dag.shuffle.groups import Grouper, Groups, LongGroup
from mr_dag.shuffle.writer import write_partitions
from mr_dag.task.context import TaskContext
from mr_dag.task.pipeline.blocks import column_blocks
from mr_dag.task.pipeline.pipeline import StepPipeline
from mr_dag.task.program import StageInput, StageOutput

Side = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")
_CHUNK_PAIRS = 8192
_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class JoinOutput(StageOutput):
    """Shuffles one side of a join, and reports the kinds of its keys for ``KeyKindsCheck``."""

    join: int
    side: Side
    key: Selector
    #: ``None`` leaves the records on this host, for a broadcast join.
    partitions: int | None
    #: The side's records are given even when they match nothing.
    outer: bool
    #: The join asks only whether a key is there.
    keys_only: bool = False
    #: The join fills in this side's columns where it has no row.
    sends_names: bool = False
    #: The key columns that no later step reads.
    unread: tuple[str, ...] = ()

    def drain(self, pipeline: StepPipeline, context: TaskContext) -> None:
        names = ColumnNames()
        if self.partitions:
            file = write_partitions(context, self._rows(pipeline, names), self.partitions)
        else:
            file = context.open_output(1)
            for rows in self._rows(pipeline, names):
                frames.write(file, 0, rows)
        names.send(file)

    def _rows(self, pipeline: StepPipeline, names: ColumnNames) -> Iterator[Rows]:
        for rows in keyed_rows(pipeline, self.key, f"the {self.side} side of a join or cogroup"):
            if self.sends_names:
                names.note(rows["value"])
            if self.keys_only:
                rows = rows_of(key=rows["key"], value=pa.nulls(len(rows)))
            elif self.unread and _has_selected_rows(pipeline.context):
                rows = rows_of(key=rows["key"], value=_blanked(rows["value"], self.unread))
            pipeline.context.count(JOIN_RECORDS[self.side], len(rows))
            none = has_none(rows["key"])
            matchable = rows.filter(~none) if none.any() else rows
            kinds = kind_names(matchable["key"])
            pipeline.context.key_kinds.update(KeyKind(self.join, self.side, kind) for kind in kinds)
            if len(rows := rows if self.outer else matchable):
                yield rows


def _has_selected_rows(context: TaskContext) -> bool:
    """The records are a source's own, and the task has found it safe to drop unread fields."""
    return context.partial_rows and all(step.role == "filter" for step in context.stage.steps)


def _blanked(records: Column, names: tuple[str, ...]) -> Column:
    """Dict rows with ``None`` in these columns, so that a key is not shuffled a second time."""
    if not holds_dicts(records.type) or records.null_count:
        return records
    fields = zip(records.type.names, records.flatten(), strict=True)
    kept = [pa.nulls(len(records)) if name in names else values for name, values in fields]
    return pa.StructArray.from_arrays(kept, records.type.names)


@dataclass(frozen=True)
class KeyKindsCheck:
    """Fails a join whose keys could never match, such as CSV's ``"1"`` and JSON's ``1``."""

    join: int

    def __call__(self, outcome: Outcome) -> None:
        left, right = (
            {kind.name for kind in outcome.key_kinds if (kind.join, kind.side) == (self.join, side)}
            for side in SIDES
        )
        if left and right and left.isdisjoint(right):
            raise UserCodeError(
                f"A join's left keys are {' or '.join(sorted(left))} and its right keys are "
                f"{' or '.join(sorted(right))}, so none can match. Convert one side, as with "
                "read_csv(types=...) or a key function."
            )


def pairs(
    left: Column,
    right: Column,
    starts: Ints,
    counts: Ints,
    outer: bool,
    right_bytes: Ints | None = None,
) -> Iterator[Column]:
    """Each left record with ``counts`` right records from ``starts``, in bounded chunks.

    ``right_bytes`` is ``row_bytes(right)``, from a caller that uses one right side many times.
    """
    widths = np.maximum(counts, 1) if outer else counts
    ends = np.cumsum(widths)
    left_bytes = row_bytes(left)
    right_bytes = row_bytes(right) if right_bytes is None else right_bytes
    total = int(ends[-1]) if len(ends) else 0
    for first in range(0, total, _CHUNK_PAIRS):
        places = np.arange(first, min(first + _CHUNK_PAIRS, total))
        lefts = np.searchsorted(ends, places, side="right")
        rights = starts[lefts] + places - (ends[lefts] - widths[lefts])
        matched = counts[lefts] > 0
        sizes = left_bytes[lefts]
        sizes[matched] += right_bytes[rights[matched]]
        for part in cuts(sizes, _CHUNK_BYTES, _CHUNK_PAIRS):
            partners = right.take(pa.array(rights[part], mask=~matched[part]))
            yield tuples([left.take(lefts[part]), partners])


def alone(records: Column, side: Side) -> Iterator[Column]:
    for present in small_parts(records):
        yield tuples([present, pa.nulls(len(present))][:: 1 if side == "left" else -1])


def grouped_sides(context: TaskContext, sides: Mapping[Side, Iterable[Rows]]) -> Grouper:
    """Both sides as one sorted stream, in which each key has its records in the sides' order."""

    def rows_of_side(side: Side) -> Iterator[Rows]:
        for rows in sides[side]:
            columns = dict.fromkeys(SIDES, pa.nulls(len(rows))) | {side: rows["value"]}
            yield rows_of(key=rows["key"], is_left=pa.repeat(side == "left", len(rows)), **columns)

    return Grouper(
        context, Sorter(context, counts_keys=True).sort(chain(*map(rows_of_side, sides)))
    )


@dataclass(frozen=True)
class JoinInput(StageInput):
    how: How
    merge: Merge | None

    def blocks(self, context: TaskContext, columnar: bool) -> Iterator[Block]:
        names = {side: ColumnNames() for side in SIDES}
        joined = filter(len, self._joined(context, names))
        if merge := self.merge:
            return column_blocks(context, (merge.rows(pairs, *names.values()) for pairs in joined))
        return column_blocks(context, joined)

    @abstractmethod
    def _joined(self, context: TaskContext, names: Mapping[Side, ColumnNames]) -> Iterator[Column]:
        """Pairs, or for a semi or anti join left records. It fills in ``names`` beforehand."""


@dataclass(frozen=True)
class MergeJoinInput(JoinInput):
    def _joined(self, context: TaskContext, names: Mapping[Side, ColumnNames]) -> Iterator[Column]:
        sides = {s: names[s].taken_from(context.fetch_shuffled(n)) for n, s in enumerate(SIDES)}
        return self._merged(context, sides["left"], sides["right"])

    def _merged(
        self, context: TaskContext, lefts: Iterable[Rows], rights: Iterable[Rows]
    ) -> Iterator[Column]:
        """It takes all of ``rights`` before any of ``lefts``."""
        matches = Matches(context)
        for group in grouped_sides(context, {"right": rights, "left": lefts}):
            if isinstance(group, Groups):
                yield from self._whole(matches, group)
            else:
                yield from self._long(context, matches, group)
        matches.report()

    def _whole(self, matches: Matches, groups: Groups) -> Iterator[Column]:
        keys, rows, edges = groups
        is_left = rows["is_left"].to_numpy(zero_copy_only=False)
        sizes = np.diff(edges)
        lefts = np.add.reduceat(is_left, edges[:-1], dtype=np.int64)
        matched = (lefts > 0) & (lefts < sizes) & ~has_none(keys)
        matches.add(lefts, sizes - lefts, matched)
        if self.how in FILTERING:
            wanted = np.repeat(matched == (self.how == "semi"), sizes)
            return iter([rows["left"].filter(is_left & wanted)])
        # A right record that matches nothing takes its turn as a left one that is None.
        leading = is_left if self.how in ("left", "outer") else is_left & np.repeat(matched, sizes)
        starts = np.repeat(edges[:-1], sizes)
        counts = np.repeat((sizes - lefts) * matched, sizes) * is_left
        if self.how in ("right", "outer"):
            lonely = np.flatnonzero(~is_left & np.repeat(~matched, sizes))
            starts[lonely], counts[lonely] = lonely, 1
            leading = leading.copy()
            leading[lonely] = True
        left = rows["left"].filter(leading)
        return pairs(left, rows["right"], starts[leading], counts[leading], outer=True)

    def _long(self, context: TaskContext, matches: Matches, group: LongGroup) -> Iterator[Column]:
        matchable = not has_none(group.keys)[0]
        rights = _RightRecords(context)
        lefts = 0
        for rows in group.chunks:
            right_rows = len(rows) - rows["is_left"].true_count
            if matchable:
                rights.add(rows["right"][:right_rows])
            elif self.how in ("right", "outer"):
                yield from alone(rows["right"][:right_rows], "right")
            left = rows["left"][right_rows:]
            lefts += len(left) if rights.count else 0
            if self.how in FILTERING:
                yield left if bool(rights.count) == (self.how == "semi") else left[:0]
            elif rights.count:
                yield from rights.pair_with(left)
            elif self.how in ("left", "outer"):
                yield from alone(left, "left")
        matches.add(np.array([lefts]), np.array([rights.count]), np.array([lefts > 0]))
        if not lefts and self.how in ("right", "outer"):
            for right in rights.read():
                yield from alone(right, "right")


class _RightRecords:
    """The right records of one key: in memory while they are few, and then on disk."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context
        self._buffer = BatchBuffer()
        self._files: list[str] = []
        self.count = 0

    def add(self, records: Column) -> None:
        if not len(records):
            return
        self.count += len(records)
        if self._buffer.add(rows_of(value=records)) >= self._context.buffer_bytes // 2:
            path, file = self._context.open_spill()
            for rows in self._buffer.pop_batches():
                frames.write(file, 0, rows)
            file.finish()
            self._files.append(str(path))

    def read(self) -> Iterator[Column]:
        return (
            rows["value"] for rows in chain(*map(frames.read, self._files), self._buffer.batches)
        )

    def pair_with(self, left: Column) -> Iterator[Column]:
        if self._buffer.batches and len(left):
            self._buffer.add(self._buffer.pop())
        # Left records take turns when the right ones come in parts, to keep the pairs in order.
        turns = (left[i : i + 1] for i in range(len(left))) if self._files else [left]
        for turn in turns:
            for right in self.read():
                starts, counts = np.zeros(len(turn), np.int64), np.full(len(turn), len(right))
                yield from pairs(turn, right, starts, counts, outer=False)
