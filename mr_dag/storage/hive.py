"""The columns that ``key=value`` folders stand for, and their types."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import unquote
from uuid import UUID

NULL = "__HIVE_DEFAULT_PARTITION__"
#: The key, in a Parquet footer, of a JSON object with the type of each ``partition_by`` column.
TYPES_KEY = b"mr_dag.partition_types"
#: Each key of a table's folders, with the name of its type.
PartitionTypes = tuple[tuple[str, str], ...]

_PARSERS: dict[str, Callable[[str], Any]] = {
    "str": str,
    "bool": lambda text: bool(["false", "true"].index(text.lower())),
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "zoned datetime": datetime.fromisoformat,
    "UUID": UUID,
}


def type_name(value: Any) -> str | None:
    """``None`` for a value that no folder can stand for."""
    if isinstance(value, datetime) and value.tzinfo:
        return "zoned datetime"
    return next((kind.__name__ for kind in type(value).__mro__ if kind.__name__ in _PARSERS), None)


def parse(text: str, kind: str | None) -> Any:
    """The value of that type for which a folder's text stands, or ``None`` if there is none."""
    try:
        value = _PARSERS[kind or ""](text)
    except KeyError, ValueError, ArithmeticError:
        return None
    return value if type_name(value) == kind else None


def agreed_types(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The keys that have one type in all of these pairs of a key and a type."""
    distinct = sorted(set(pairs))
    keys = [key for key, _ in distinct]
    return {key: kind for key, kind in distinct if keys.count(key) == 1}


def folder_values(path: str) -> dict[str, str | None]:
    """The decoded text of each ``key=value`` folder above the file ``path``."""
    if "://" in path:  # The query of a signed URL may hold both "=" and "/".
        path = path.partition("?")[0]
    pairs = (part.partition("=") for part in path.split("/")[:-1] if "=" in part[1:])
    return {unquote(key): None if value == NULL else unquote(value) for key, _, value in pairs}


def folder_types(paths: Iterable[str], recorded: Mapping[str, str] = {}) -> PartitionTypes:
    """One type for each key: the ``recorded`` one if all its values have it, or else a guess.

    Only plain integers are guessed. ``007`` is text, so nothing is lost.
    """
    texts: dict[str, set[str]] = defaultdict(set)
    for folder in dict.fromkeys(path.rpartition("/")[0] for path in paths):
        for key, text in folder_values(folder + "/").items():
            texts[key].update(() if text is None else [text])

    def type_of(key: str) -> str:
        if key in recorded and all(parse(text, recorded[key]) is not None for text in texts[key]):
            return recorded[key]
        plain = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts[key])
        return "int" if plain else "str"

    return tuple((key, type_of(key)) for key in texts)


def folder_row(path: str, keys: PartitionTypes) -> dict[str, Any]:
    """The value of each key for the file ``path``; ``None`` if it lies in no such folder."""
    found = folder_values(path) if keys else {}
    return {
        key: None if (text := found.get(key)) is None else parse(text, kind) for key, kind in keys
    }
