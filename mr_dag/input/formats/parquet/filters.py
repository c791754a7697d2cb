"""The ``filters`` of ``read_parquet``: alternatives, each of conditions that must all hold."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from mr_dag.input.formats.spark_calendar import may_be_rebased
from mr_dag.records import compute as pc
from mr_dag.storage.hive import parse, type_name

if TYPE_CHECKING:
    import pyarrow as pa

Condition = tuple[str, str, Any]
Filters = Sequence[Condition] | Sequence[Sequence[Condition]]
Alternatives = tuple[tuple[Condition, ...], ...]

#: Each comparison in Python, and its name in Arrow.
_COMPARE: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "=": (operator.eq, "equal"),
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}


def normalized(filters: Any) -> Alternatives | None:
    shape = 'filters must be like [("year", ">=", 2024)], or a list of such lists'
    if filters is not None and not isinstance(filters, list | tuple):
        raise TypeError(f"{shape}, not {type(filters).__name__}")
    if not filters:
        return None
    try:
        groups = [filters] if isinstance(filters[0][0], str) else filters
        if not all(groups):
            raise ValueError(f"one of the lists in filters is empty: {filters!r}")
        return tuple(tuple(_condition(*parts) for parts in group) for group in groups)
    except TypeError, IndexError:
        raise TypeError(f"{shape}, not {filters!r}") from None


def _condition(column: str, test: str, value: Any) -> Condition:
    if test in ("in", "not in"):
        if isinstance(value, str | bytes):
            raise ValueError(f"the filter {column!r} {test} takes a list, not {value!r}")
        return column, test, tuple(sorted(value, key=repr))
    if test not in _COMPARE:
        raise ValueError(
            f"a filter's operator is one of {' '.join(_COMPARE)}, in, not in: {test!r}"
        )
    if value is None:
        raise ValueError(f'nothing compares with None; write ({column!r}, "in", [None])')
    return column, test, value


def columns_of(filters: Alternatives | None) -> list[str]:
    return list(dict.fromkeys(column for group in filters or () for column, _, _ in group))


def without_constants(filters: Alternatives, constants: Mapping[str, Any]) -> Alternatives:
    """The alternatives that can still hold, less their conditions on columns of one value.

    ``filters`` must be bound to the type of each constant that is not a ``str``. Raises
    ``TypeError`` if a ``str`` constant cannot be parsed as the type of a filter value.
    """
    return tuple(
        tuple(condition for condition in group if condition[0] not in constants)
        for group in filters
        if all(_holds(c, test, value, constants[c]) for c, test, value in group if c in constants)
    )


def _holds(column: str, test: str, value: Any, constant: Any) -> bool:
    if test in ("in", "not in"):
        return any(_is_match(column, item, constant) for item in value) == (test == "in")
    if constant is None:
        return False
    return bool(_COMPARE[test][0](*_parse_constant(column, constant, value)))


def _is_match(column: str, item: Any, constant: Any) -> bool:
    """As Arrow's ``is_in``, for which a null matches a null and a NaN matches a NaN."""
    if item is None or constant is None:
        return item is constant
    constant, item = _parse_constant(column, constant, item)
    return bool(constant == item or (constant != constant and item != item))


def _parse_constant(column: str, constant: Any, value: Any) -> tuple[Any, Any]:
    """A partition directory of unknown type is a ``str``, which is parsed as ``value``'s type."""
    if not isinstance(constant, str) or isinstance(value, str):
        return constant, value
    if hasattr(value, "dtype"):  # NumPy's scalars
        value = float(str(value)) if value.dtype.kind == "f" else value.item()
    parsed = parse(constant, type_name(value))
    if parsed is None and type_name(value) == "int":
        parsed = parse(constant, "float")
    if parsed is None:
        raise TypeError(
            f"{column} is {constant!r}, which cannot be compared with {value!r}: pass a str"
        )
    return parsed, value


def get_value_type(data_type: pa.DataType) -> pa.DataType:
    """The type in which a column's values are compared, without the details of its encoding."""
    import pyarrow as pa

    if pa.types.is_dictionary(data_type):
        return get_value_type(data_type.value_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return data_type if data_type == pa.uuid() else get_value_type(data_type.storage_type)
    if pa.types.is_decimal(data_type) and data_type.bit_width < 128:
        return pa.decimal128(data_type.precision, data_type.scale)
    if pa.types.is_binary_view(data_type) or pa.types.is_fixed_size_binary(data_type):
        return pa.binary()
    return pa.string() if pa.types.is_string_view(data_type) else data_type


def select(batch: pa.RecordBatch, filters: Alternatives) -> pa.Array:
    """Which rows pass ``filters``, which are bound to the batch's schema."""
    masks = (reduce(pc.and_, [_test(batch[c], t, v) for c, t, v in group]) for group in filters)
    return reduce(pc.or_, masks)


def _test(column: pa.Array, test: str, value: Any) -> pa.Array:
    import pyarrow as pa

    data_type = get_value_type(column.type)
    is_list = test in ("in", "not in")
    values = [item for item in value if item is not None] if is_list else [value]
    if data_type == pa.uuid():  # Arrow compares neither extension types nor half floats.
        data_type, values = pa.binary(16), [item.bytes for item in values]
    elif data_type == pa.float16():
        data_type = pa.float32()
    if column.type != data_type:
        column = column.cast(data_type)
    if not is_list:
        operand = pa.scalar(values[0], data_type)
        return pc.call_function(_COMPARE[test][1], [column, operand]).fill_null(False)
    if pa.types.is_floating(data_type) and 0 in values:
        values += [0.0, -0.0]  # is_in compares their bits.
    matches = pa.repeat(False, len(column))
    if values:
        matches = pc.is_in(column, pa.array(values, data_type))
    if any(item is None for item in value):
        matches = pc.or_(matches, column.is_null())
    return matches if test == "in" else pc.invert(matches)


def may_pass(filters: Alternatives, bounds: Mapping[str, tuple[Any, Any]]) -> bool:
    """Whether a row could pass bound ``filters``, given the minimum and maximum of some columns."""
    return any(
        all(_may_hold(test, value, *bounds[name]) for name, test, value in group if name in bounds)
        for group in filters
    )


def _may_hold(test: str, value: Any, least: Any, greatest: Any) -> bool:
    # Bounds say nothing of nulls and NaNs, which pass the negative tests and may be asked for.
    if test == "not in" or may_be_rebased(value):
        return True
    try:
        if test in ("<", "<="):
            return bool(_COMPARE[test][0](least, value))
        if test in (">", ">="):
            return bool(_COMPARE[test][0](greatest, value))
        if test == "!=":
            return isinstance(least, float) or not least == greatest == value
        return any(
            v is None or v != v or least <= v <= greatest or may_be_rebased(v)
            for v in (value if test == "in" else [value])
        )
    except TypeError:
        return True  # A table's data file stores the column in another type than the table's.
