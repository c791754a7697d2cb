"""Hold a buffer of rows in the form from which Arrow's ``take`` is cheapest."""

import numpy as np
import pyarrow as pa

from mr_dag.records.columns import Column, Ints, Rows, concat_rows, rows_of

type RowBuffer = Rows | pa.Table

_WIDE_ROW = 1 << 15
#: Fewer rows lie in the processor's cache, whatever their form.
_MANY_ROWS = 1 << 16
_VIEWS = {pa.string(): pa.string_view(), pa.binary(): pa.binary_view()}
_PLAIN = {view: plain for plain, view in _VIEWS.items()}


def joined(batches: list[Rows]) -> RowBuffer:
    """One batch, unless the rows are so wide that taking them one by one beats copying all."""
    size = sum(batch.get_total_buffer_size() for batch in batches)
    if size > _WIDE_ROW * sum(map(len, batches)) and len({b.schema for b in batches}) == 1:
        return pa.Table.from_batches(batches)
    return concat_rows(batches)


def with_views(rows: RowBuffer) -> RowBuffer:
    """The same rows for ``take_rows``, with a last column of strings as views.

    Arrow's ``take`` waits for each string's offset and then for its bytes. NumPy fetches many views
    at once, and a short string lies within its view.
    """
    last = rows.num_columns - 1
    values = rows.column(last)
    if (
        isinstance(rows, pa.Table)
        or len(rows) < _MANY_ROWS
        or values.null_count
        or values.type not in _VIEWS
    ):
        return rows
    return rows.set_column(last, rows.schema.names[last], values.cast(_VIEWS[values.type]))


def take_rows(rows: RowBuffer, order: Ints) -> Rows:
    if isinstance(rows, pa.Table):
        return concat_rows([rows.slice(row, 1).to_batches()[0] for row in order.tolist()])
    return rows_of(**{name: _taken(rows[name], order) for name in rows.schema.names})


def _taken(array: Column, order: Ints) -> Column:
    if array.type not in _PLAIN:
        return array.take(order)
    _, views, *data = array.buffers()
    chosen = np.frombuffer(views, "V16", len(array), array.offset * 16).take(order)
    buffers = [None, pa.py_buffer(chosen), *data]
    return pa.Array.from_buffers(array.type, len(order), buffers).cast(_PLAIN[array.type])
