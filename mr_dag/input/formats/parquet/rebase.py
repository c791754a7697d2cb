"""Rebase the dates and timestamps of an Arrow array that Spark wrote in its legacy calendar."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mr_dag.input.formats.spark_calendar import FIRST_GREGORIAN_DAY, SparkCalendar, rebase_days
from mr_dag.records import compute as pc
from mr_dag.records.nested import children
from mr_dag.records.time_units import TICKS_PER_SECOND


def rebase_array(array: pa.Array, calendar: SparkCalendar) -> pa.Array:
    """Rebase at every depth, and keep the type. Returns ``array`` itself if no value changes."""
    data_type = array.type
    if pa.types.is_date32(data_type) and calendar.has_julian_dates:
        return rebase_dates(array)
    if pa.types.is_timestamp(data_type) and data_type.tz:  # Spark never rebases timestamp_ntz.
        units = TICKS_PER_SECOND[data_type.unit]
        if not calendar.needs_rebase(_get_minimum(array), units):
            return array
        return _map_integers(array, partial(calendar.rebase_timestamps, units_per_second=units))
    if not children(data_type):
        return array
    is_struct = pa.types.is_struct(data_type)
    stored = array.flatten() if is_struct else [array.values]
    rebased = [rebase_array(child, calendar) for child in stored]
    if all(new is old for new, old in zip(rebased, stored, strict=True)):
        return array
    if is_struct:
        # Arrow may abort the process if the entries of a map have a validity bitmap.
        mask = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(rebased, fields=list(data_type), mask=mask)
    buffers = array.buffers()[: data_type.num_buffers]
    return pa.Array.from_buffers(data_type, len(array), buffers, -1, array.offset, rebased)


def rebase_dates(dates: pa.Array) -> pa.Array:
    return _map_integers(dates, rebase_days) if _get_minimum(dates) < FIRST_GREGORIAN_DAY else dates


def _view_integers(array: pa.Array) -> pa.Array:
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def _get_minimum(array: pa.Array) -> int:
    return pc.min(_view_integers(array)).as_py() or 0


def _map_integers(array: pa.Array, function: Callable[[Any], Any]) -> pa.Array:
    integers = _view_integers(array)
    values = function(integers.fill_null(0).to_numpy().astype(np.int64))
    return pa.array(values, integers.type, mask=np.asarray(array.is_null())).view(array.type)
