"""Write the statistics of a file in Delta's log, and read them to leave files out."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any

from mr_dag.input.formats.parquet.file import column_bounds, get_column_indexes

#: Longer text gets no bounds, which keeps the log small.
LONGEST = 64
#: Delta's own default for how many columns have statistics.
COLUMNS = 32
_MILLISECOND = timedelta(milliseconds=1)


def statistics(footer: Any) -> str:
    """Floats get no bounds: Spark takes NaN for the greatest, and a footer does not count it."""
    schema = footer.schema.to_arrow_schema()
    names = [field.name for field in schema if not field.type.num_fields][:COLUMNS]
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    least, greatest, nulls = {}, {}, {}
    paths = [footer.schema.column(index).path for index in range(footer.num_columns)]
    indexes = get_column_indexes(paths, schema, names)
    bounds = [column_bounds(group, schema, indexes) for group in groups]
    for name, index in indexes.items():
        counts = [group.column(index).statistics for group in groups]
        if not all(c and c.has_null_count for c in counts):
            continue
        nulls[name] = sum(count.null_count for count in counts)
        pairs = [b.get(name) for b, c in zip(bounds, counts, strict=True) if c.num_values]
        if pairs and all(pairs):
            values = [value for pair in pairs for value in pair or ()]
            low, high = _json(min(values)), _json(_rounded_up(max(values)))
            if low is not None and high is not None:
                least[name], greatest[name] = low, high
    found = {"minValues": least, "maxValues": greatest, "nullCount": nulls}
    return json.dumps({"numRecords": footer.num_rows, **found}, separators=(",", ":"))


def _rounded_up(value: Any) -> Any:
    """The log's timestamps have no microseconds."""
    if not isinstance(value, datetime) or not value.microsecond % 1000:
        return value
    return value + _MILLISECOND if value.year < 9999 else None


def _json(value: Any) -> Any:
    if isinstance(value, datetime):
        value = value.astimezone(UTC) if value.tzinfo else value
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if isinstance(value, date):
        return value.isoformat()
    is_short = isinstance(value, str) and len(value) <= LONGEST
    return value if is_short or isinstance(value, int) else None


def safe_bounds(least: Any, greatest: Any) -> tuple[Any, Any] | None:
    """Writers cut text and timestamps short, so the greatest value may lie past the log's."""
    if least is None or type(least) is not type(greatest):
        return None
    if isinstance(greatest, datetime):
        return (least, greatest + _MILLISECOND) if greatest.year < 9999 else None
    if isinstance(greatest, str):
        return least, greatest + "\U0010ffff"
    return (least, greatest) if type(least) in (int, date) else None
