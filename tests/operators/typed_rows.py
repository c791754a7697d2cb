"""One row, as each kind of typed row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import pydantic


@dataclass(slots=True)
class Data:
    id: Any
    key: Any
    value: Any = None


class Named(NamedTuple):
    id: Any
    key: Any
    value: Any = None


class Struct(msgspec.Struct, frozen=True):
    id: Any
    key: Any
    value: Any = None


class Model(pydantic.BaseModel):
    id: Any
    key: Any
    value: Any = None


ROW_CLASSES = [Data, Named, Struct, Model]
