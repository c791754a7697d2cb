"""Give an ORC column the values that its writer meant, where Arrow reads others.

Spark stores an instant as the clock of its own time zone, a ``timestamp_ntz``, a ``time`` and an
interval as integers, and dates before October 1582 by the Julian calendar.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from mr_dag.input.formats.parquet.rebase import rebase_dates
from mr_dag.records import nested
from mr_dag.records.columns import Ints

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400
#: Before this second Java and the time zone database disagree on the zones' offsets.
_YEAR_1900 = -25_567 * _DAY
_UTC = ("UTC", "GMT", "Etc/UTC", "Etc/GMT")


class UnclearInstantError(Exception):
    """A clock's time stands for no one instant."""


def restored(
    array: pa.Array, field: pa.Field, julian: bool, zone: Callable[[], str] | None
) -> pa.Array:
    """``zone`` gives the time zone of a writer whose timestamps are instants."""
    kind, types = array.type, pa.types
    attributes = field.metadata or {}
    in_spark = attributes.get(b"spark.sql.catalyst.type", b"")
    if nested.children(kind):
        return _nested(array, field, julian, zone) if julian or zone else array
    if kind == pa.int64() and in_spark == b"timestamp_ntz":
        return array.view(pa.timestamp("us"))
    if kind == pa.int64() and in_spark.startswith(b"interval"):
        return array.view(pa.duration("us"))
    if kind == pa.int64() and (match := re.fullmatch(rb"time\((\d)\)", in_spark)):
        return array.view(pa.time64("ns")).cast(pa.time64("us" if int(match[1]) <= 6 else "ns"))
    if kind == pa.int64() and attributes.get(b"iceberg.long-type") == b"TIME":
        return array.view(pa.time64("us"))
    if types.is_timestamp(kind) and not kind.tz and zone:
        return _instants(array, zone)
    return rebase_dates(array) if types.is_date32(kind) and julian else array


def _nested(
    array: pa.Array, field: pa.Field, julian: bool, zone: Callable[[], str] | None
) -> pa.Array:
    kind = field.type
    holder = kind.field(0).type if pa.types.is_map(kind) else kind
    children = nested.child_arrays(array).values()
    inner = [restored(child, holder.field(n), julian, zone) for n, child in enumerate(children)]
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(inner, kind.names, mask=array.is_null())
    return nested.nest(nested.lengths(array), inner, array.is_null())


def _instants(clocks: pa.Array, zone: Callable[[], str]) -> pa.Array:
    micros = clocks.view(pa.int64()).fill_null(0).to_numpy() // 1000
    if len(clocks) and (name := zone()) not in _UTC:
        micros -= _offsets(micros // 10**6, ZoneInfo(name)) * 10**6
    return pa.array(micros, pa.timestamp("us", "UTC"), mask=np.asarray(clocks.is_null()))


def _offsets(seconds: Ints, zone: ZoneInfo) -> Ints:
    """Arrow's own conversion knows no summer time after 2037."""

    def at(times: Ints, fold: int) -> Ints:
        uniques, places = np.unique(times, return_inverse=True)
        clocks = ((_EPOCH + timedelta(seconds=s)).replace(fold=fold) for s in uniques.tolist())
        return np.array(list(map(zone.utcoffset, clocks)), "m8[s]").astype(np.int64).take(places)

    midnights = seconds - seconds % _DAY
    offsets = at(midnights, 0)
    changing = offsets != at(midnights + _DAY, 1)
    offsets[changing] = at(seconds[changing], 0)
    unclear = seconds < _YEAR_1900
    unclear[changing] |= offsets[changing] != at(seconds[changing], 1)
    if unclear.any():
        clock = _EPOCH + timedelta(seconds=int(seconds[unclear][0]))
        raise UnclearInstantError(f"{clock} in {zone}")
    return offsets
