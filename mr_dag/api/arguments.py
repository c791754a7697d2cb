"""Check the sizes, counts, flags, functions and keywords that users pass."""

import re
from collections.abc import Collection, Hashable, Iterable, Sequence

from mr_dag.protocol.calls import is_async


def byte_count(name: str, size: int | str | None) -> int | None:
    """As Dask reads sizes: a kB is 1,000 bytes and a KiB is 1,024."""
    if isinstance(size, str):
        match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", size.strip().lower())
        if not match:
            raise ValueError(f'{name} must be a number of bytes or like "32MB", not {size!r}')
        power = " kmgt".index(match[2] or " ")
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    return None if size is None else whole_number(name, size)


def whole_number(name: str, value: int, least: int = 1) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def column_names(name: str, columns: Sequence[str] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = (columns,) if isinstance(columns, str) else tuple(columns)
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{name} must name at least one column, and none twice: {columns!r}")
    if not all(isinstance(each, str) for each in names):
        raise TypeError(f"{name} takes the names of columns, each a str: {columns!r}")
    return names


def known_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(known)}")


def flag(name: str, value: object) -> bool:
    """Refuse what is only truthy, such as ``"false"`` or ``[False, False]``."""
    if not isinstance(value, Hashable) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r:.100}")
    return bool(value)


def plain_function(name: str, function: object) -> None:
    """Refuse what cannot be called, and an ``async def``, whose call would run none of its body."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r:.100}")
    if is_async(function):
        raise TypeError(
            f"{name} is an async def, which only map, filter, flat_map and map_batches await. "
            "Pass a plain function that calls it with asyncio.run."
        )
