"""Turn ``filters`` into the expression by which PyIceberg leaves out manifests and files."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
from pyiceberg import expressions
from pyiceberg.expressions import AlwaysFalse, AlwaysTrue, And, BooleanExpression, Or

from mr_dag.input.formats.parquet.filters import Alternatives
from mr_dag.input.formats.spark_calendar import may_be_rebased

_TESTS: dict[str, Any] = {
    "=": expressions.EqualTo,
    "==": expressions.EqualTo,
    "<": expressions.LessThan,
    "<=": expressions.LessThanOrEqual,
    ">": expressions.GreaterThan,
    ">=": expressions.GreaterThanOrEqual,
    "in": expressions.In,
}
#: The types whose values PyIceberg compares just as Arrow does.
_EXACT = {pa.int32(), pa.int64(), pa.string(), pa.date32()}
_EXACT |= {pa.timestamp("us"), pa.timestamp("us", "UTC")}


def row_filter(filters: Alternatives | None, types: Mapping[str, pa.DataType]) -> BooleanExpression:
    """It holds for every row that passes bound ``filters``, and tests only columns in ``types``."""
    if not filters:
        return AlwaysTrue()
    alternatives = (
        And(AlwaysTrue(), AlwaysTrue(), *(_test(types.get(c), c, t, v) for c, t, v in group))
        for group in filters
    )
    return Or(AlwaysFalse(), *alternatives)


def _test(kind: pa.DataType | None, column: str, test: str, value: Any) -> BooleanExpression:
    if test not in _TESTS or kind not in _EXACT:
        return AlwaysTrue()
    if any(item is None or may_be_rebased(item) for item in (value if test == "in" else [value])):
        return AlwaysTrue()
    found: BooleanExpression = _TESTS[test](column, value)
    return found
