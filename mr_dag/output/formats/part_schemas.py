"""The columns of a part file, in the formats whose parts must all have the same ones."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from mr_dag.output.formats.csv import CsvLayout
from mr_dag.output.formats.parquet.format import ParquetLayout
from mr_dag.output.formats.records import RecordsLayout

Layout = CsvLayout | ParquetLayout | RecordsLayout
#: The layouts into which a narrower file can be rewritten.
Columns = CsvLayout | ParquetLayout


def common(layouts: Iterable[Layout], kept: Layout | None = None) -> Layout | None:
    """The layout that holds all of ``layouts``, and agrees with files that are ``kept``."""
    distinct: list[Any] = list(dict.fromkeys(layouts))
    if not distinct:
        return kept
    merged = reduce(lambda left, right: left.merge(right), distinct)
    result: Layout = (kept.extend(merged) if kept else merged).written()
    return result


def is_narrow(own: Layout | None, layout: Layout | None) -> bool:
    """Whether a file must be rewritten to have the ``common`` layout."""
    return own is not None and own.written() != layout
