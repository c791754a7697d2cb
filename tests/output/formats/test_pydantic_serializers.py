"""Values that pydantic excludes or masks reach no sink, skipped record or error message."""

import dataclasses
import json
from datetime import date
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, PlainSerializer

import mr_dag as mr
from mr_dag.records.fields import fields_of

SECRET = "planted-4111"
Masked = Annotated[str, PlainSerializer(lambda value: "***")]


class Excluded(BaseModel):
    name: str = "ada"
    card: str = Field(SECRET, exclude=True)


class ExcludedIf(BaseModel):
    name: str = "ada"
    card: str = Field(SECRET, exclude_if=bool)


class Decorated(BaseModel):
    name: str = "ada"
    card: str = SECRET

    @pydantic.field_serializer("card", when_used="json")
    def mask_card(self, value):
        return "***"

    @pydantic.model_validator(mode="after")
    def validate_model(self):
        return self


class Recursive(BaseModel):
    name: str = "ada"
    cards: list[Masked | None] = [SECRET]
    parent: Recursive | None = None


class Computed(Excluded):
    @pydantic.computed_field
    @property
    def copied(self) -> Masked:
        return self.card


class WholeModel(BaseModel):
    name: str = "ada"
    card: str = SECRET

    @pydantic.model_serializer
    def serialize_model(self):
        return {"name": self.name}


@pydantic.dataclasses.dataclass
class ExcludedData:
    name: str = "ada"
    card: str = Field(SECRET, exclude=True)


@pydantic.dataclasses.dataclass
class MaskedData:
    name: str = "ada"
    card: Masked = SECRET


@dataclasses.dataclass
class StandardData:
    card: Masked = SECRET


class OuterModel(BaseModel):
    name: str = "ada"
    standard: StandardData = StandardData()
    model: Excluded = Excluded()
    data: ExcludedData = ExcludedData()


class Named(NamedTuple):
    inner: object


class Struct(msgspec.Struct):
    inner: object


@dataclasses.dataclass
class Data:
    inner: object


CLASSES = [
    *(Excluded, ExcludedIf, Decorated, Recursive, Computed, WholeModel),
    *(ExcludedData, MaskedData, OuterModel),
]
WRAPPERS = [
    *(lambda row: row, lambda row: ("key", row), lambda row: {"inner": row}),
    *(lambda row: {"inner": [{"row": row}]}, Named, Struct, Data),
]


def write_records(records, sink, directory):
    """Write ``records``, and return the output's content as text."""
    dataset = mr.from_items(records, 1)
    if sink == "write_sql":
        dataset.write_sql("t", f"sqlite:///{directory}.db").run(local=True)
        return Path(f"{directory}.db").read_text("latin-1")
    getattr(dataset, sink)(directory).run(local=True)
    if sink == "write_parquet":
        return str(mr.read_parquet(directory).collect(local=True))
    return "".join(part.read_text() for part in directory.glob("part-*"))


@pytest.mark.parametrize("sink", ["write_text", "write_jsonl", "write_csv"])
def test_text_sinks_omit_the_value_at_any_depth(tmp_path, sink):
    records = [wrap(cls()) for cls in CLASSES for wrap in WRAPPERS]
    text = write_records(records, sink, tmp_path / "out")
    assert SECRET not in text
    assert text.count("ada") >= len(records)


@pytest.mark.parametrize("sink", ["write_parquet", "write_sql"])
def test_typed_sinks_omit_the_value_at_any_depth(tmp_path, sink):
    records = [cls() for cls in CLASSES] + [{"inner": [cls()]} for cls in CLASSES]
    text = write_records(records, sink, tmp_path / "out")
    assert SECRET not in text
    assert text.count("ada") >= len(records)


def test_write_text_preserves_the_format_of_str(tmp_path):
    class Hidden(Decorated):
        note: str = Field("note", repr=False)
        token: pydantic.SecretStr = pydantic.SecretStr("token")

    class Custom(Excluded):
        def __str__(self):
            return self.card[-4:]

    records = [Hidden(), [Excluded()], MaskedData(), Custom()]
    assert write_records(records, "write_text", tmp_path / "out").splitlines() == [
        "name='ada' card='***' token=SecretStr('**********')",
        "[Excluded(name='ada')]",
        "MaskedData(name='ada', card='***')",
        "4111",
    ]


def test_fields_without_a_serializer_keep_their_types():
    class Typed(Decorated):
        day: date = Field(date(2026, 3, 2), serialization_alias="Day")
        path: Path = Path("a")

    expected = {"name": "ada", "card": "***", "day": date(2026, 3, 2), "path": Path("a")}
    assert fields_of(Typed()) == expected
    assert fields_of(pydantic.RootModel[list[Masked]]([SECRET])) == {"root": ["***"]}


def test_skipped_records_omit_the_value(tmp_path):
    def reject(record):
        raise ValueError(f"rejected {record} {record!r}")

    records = [wrap(cls()) for cls in CLASSES for wrap in WRAPPERS]
    job = mr.from_items(records, 1).map(reject).write_text(tmp_path)
    job.run(local=True, max_bad_records=len(records))
    text = (tmp_path / "_SKIPPED").read_text()
    assert SECRET not in text
    assert json.loads(text.splitlines()[0])["record"] == "Excluded(name='ada')"


@pytest.mark.parametrize(
    "build",
    [
        lambda rows, path: rows.write_records(path),
        lambda rows, path: rows.map(lambda row: (row, 1, 2)).write_csv(path),
        lambda rows, path: rows.sort("missing").write_text(path),
        lambda rows, path: rows.map_reduce(lambda row: [(row, 1)], mr.sum).write_text(path),
        lambda rows, path: (
            rows.map(lambda row: (1, row)).map_reduce(lambda p: [p, p], mr.mean).write_text(path)
        ),
    ],
)
def test_error_messages_omit_the_value(tmp_path, build):
    with pytest.raises(mr.Error) as caught:
        build(mr.from_items([ExcludedData()]), tmp_path).run(local=True, max_attempts=1)
    assert SECRET not in f"{caught.value} {caught.value.remote_traceback}"


def test_a_serializer_applies_whatever_its_module_is_named():
    def mask(value):
        return "***"

    mask.__module__ = "pydantic_models"

    class Card(BaseModel):
        number: Annotated[str, PlainSerializer(mask)] = SECRET

    assert fields_of(Card()) == {"number": "***"}
