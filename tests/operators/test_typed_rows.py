"""Typed rows in steps and sinks, and UUIDs and enums as keys."""

import datetime as dt
import subprocess
import sys
from pathlib import Path
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import mr_dag as mr
from tests.operators.sequential import ENUMS, SPANS, UUIDS, Mood, Suit
from tests.operators.typed_rows import ROW_CLASSES, Data, Model, Named, Struct

each_class = pytest.mark.parametrize("kind", ROW_CLASSES)


def table(kind):
    return mr.from_items([kind(id=n, key=n % 3, value=f"v{n % 2}") for n in range(12)], 3)


def as_dicts(found, kind):
    if type(found) is kind:
        return {name: as_dicts(getattr(found, name), kind) for name in ("id", "key", "value")}
    if type(found) in (list, tuple):
        return type(found)(as_dicts(part, kind) for part in found)
    return found


STEPS = {
    "sort": lambda rows: rows.sort(["key", "id"], reverse=[False, True]),
    "distinct": lambda rows: rows.distinct(["key", "value"], partitions=2),
    "sample": lambda rows: rows.sample(0.5, key="id"),
    "split": lambda rows: rows.split(0.5, 0.5, key="id")[1],
    "aggregate": lambda rows: rows.aggregate("key", partitions=2, total=("id", mr.sum)),
    "after a shuffle": lambda rows: rows.sort("id").aggregate("key", top=("value", mr.max)),
    "cogroup": lambda rows: rows.cogroup(rows.limit(2), "key", partitions=2),
    "join": lambda rows: rows.join(rows, left_on="id", right_on="key", broadcast=True),
    "merge": lambda rows: rows.join(rows.limit(2), "key", how="left", merge=True, suffix="_r"),
    "map_batches": lambda rows: rows.map_batches(lambda batch: batch.select(["value", "id"])),
}


@each_class
@pytest.mark.parametrize("step", STEPS)
def test_a_step_treats_typed_rows_as_it_does_dicts(kind, step):
    found, expected = (STEPS[step](table(k)).collect(local=True) for k in (kind, dict))
    assert as_dicts(found, kind) == expected != []


@each_class
def test_a_missing_field_is_none_and_a_record_that_is_no_row_is_bad(kind):
    rows = mr.from_items([kind(id=1, key=1), {"day": 2}, 7], 1)
    options = {"local": True, "max_bad_records": 1}
    # A named tuple has a method of this name.
    with pytest.raises(mr.MissingColumnError, match="no column 'count'"):
        rows.sort("count").collect(**options)
    assert rows.sort("id").collect(**options) == [{"day": 2}, kind(id=1, key=1)]
    with pytest.raises(mr.UserCodeError, match="a pydantic model has columns"):
        mr.from_items([kind(id=1, key=1), 7], 1).aggregate("id").collect(local=True)


def test_whole_rows_are_distinct_by_class_and_fields():
    rows = [kind(id=1, key=[Data(key, 0)]) for key in (1, 1.0, 2) for kind in [dict, *ROW_CLASSES]]
    found = mr.from_items(rows, 4).distinct(partitions=2).collect(local=True)
    assert sorted(map(repr, found)) == sorted(map(repr, rows[:5] + rows[10:]))


def written(folder):
    files = {str(p.relative_to(folder)): p for p in sorted(Path(folder).rglob("part-*"))}
    return {
        name: pq.ParquetFile(path).read() if name.endswith(".parquet") else path.read_text()
        for name, path in files.items()
    }


@each_class
@pytest.mark.parametrize("by", [None, "key"])
@pytest.mark.parametrize("sink", ["write_jsonl", "write_csv", "write_parquet"])
def test_a_sink_writes_nested_typed_rows_as_it_does_dicts(tmp_path, kind, sink, by):
    def write(outer, inner, suit):
        parts = [each(id=n, key=UUIDS[0], value=float("nan") if n else None) for n, each in inner]
        nested = outer(id=parts[0], key=suit, value=parts)
        rows = mr.from_items([outer(id=n, key=suit, value=nested) for n in (0, 1)], 1)
        getattr(rows, sink)(tmp_path / outer.__name__, partition_by=by).run(local=True)
        return repr(written(tmp_path / outer.__name__))

    expected = write(dict, [(n, dict) for n in range(4)], "clubs")
    assert write(kind, enumerate(ROW_CLASSES), Suit.CLUBS) == expected
    assert "clubs" in expected


class Account(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="Name")
    password: str = pydantic.Field(exclude=True)

    @pydantic.computed_field
    @property
    def initial(self) -> str:
        return self.name[0]


def test_a_model_has_its_computed_and_extra_fields_and_hides_excluded_ones(tmp_path):
    accounts = mr.from_items([Account(Name="ada", password=p, age=3) for p in "xy"], 1)
    accounts.distinct().sort(["age", "initial"]).write_csv(tmp_path / "out").run(local=True)
    assert "".join(written(tmp_path / "out").values()).count("ada,a,3\n") == 2
    assert written(tmp_path / "out")["part-00000.csv"].startswith("name,initial,age\n")
    with pytest.raises(mr.UserCodeError, match="returned the Model"):
        accounts.flat_map(lambda _: Model(id=1, key=2)).collect(local=True)


class Event(msgspec.Struct, rename="camel"):
    user_id: int
    place: Named | msgspec.UnsetType = msgspec.UNSET


def test_only_json_follows_the_encoding_options_of_a_struct(tmp_path):
    events = mr.from_items([Event(2), Event(1, Named(1, 2))], 1).sort("user_id", partitions=1)
    events.write_jsonl(tmp_path / "json").run(local=True)
    assert written(tmp_path / "json") == {
        "part-00000.jsonl": '{"userId":1,"place":{"id":1,"key":2,"value":null}}\n{"userId":2}\n'
    }
    events.write_parquet(tmp_path / "parquet").run(local=True)
    assert pq.read_table(tmp_path / "parquet").to_pylist()[1] == {"user_id": 2, "place": None}


def test_a_row_is_written_as_it_was_when_it_was_yielded(tmp_path):
    def growing(_):
        row = Struct(0, Data(0, []))
        for n in range(2):
            row.key.key.append(n)
            yield row

    mr.from_items([0]).flat_map(growing).write_parquet(tmp_path / "out").run(local=True)
    assert [row["key"]["key"] for row in pq.read_table(tmp_path / "out").to_pylist()] == [
        [0],
        [0, 1],
    ]


def test_keys_from_parquet_meet_those_from_python(tmp_path):
    keys = {
        "id": pa.array(UUIDS[:2], pa.uuid()),
        "time": pa.array([dt.time(1), dt.time(2)], pa.time32("ms")),
        "span": pa.array([dt.timedelta(seconds=-1), dt.timedelta(1)], pa.duration("ns")),
    }
    pq.write_table(pa.table(keys), tmp_path / "in.parquet")
    stored = mr.read_parquet(tmp_path / "in.parquet")
    for name, column in keys.items():
        # The string makes a column of pickles.
        mixed = mr.from_items([{name: key} for key in [*column.to_pylist(), "other"]], 1)
        for broadcast in (False, True):
            assert (
                stored.join(mixed, name, broadcast=broadcast, partitions=7).count(local=True) == 2
            )


@pytest.mark.parametrize("reducer", [mr.count_distinct, mr.approx_distinct])
def test_a_key_counts_once_whatever_column_it_is_in(reducer):
    keys = [*UUIDS, *SPANS, *ENUMS, UUIDS[0].bytes, 0]
    alone = [[key] for key in keys]
    rows = mr.from_items([*alone, keys], len(keys) + 1).flat_map(lambda part: part)
    counts = rows.map_reduce(lambda key: [(0, key)], reducer).collect(local=True)
    assert counts == [(0, len(set(keys)))]


def test_reducers_take_a_column_of_uuids_that_are_all_null():
    columns = [pa.array(ids, pa.uuid()) for ids in ([None], UUIDS[:2], [None])]
    rows = mr.from_items(["0", "1", "2"], 3).map_batches(
        lambda b: {"id": columns[int(b[0][0].as_py())]}
    )
    reducers = mr.count_distinct, mr.approx_distinct, mr.min, mr.first, mr.top(1)
    (found,) = rows.aggregate([], **{r.name: ("id", r) for r in reducers}).collect(local=True)
    assert list(found.values()) == [2, 2, UUIDS[1], UUIDS[0], [UUIDS[0]]]


@pytest.mark.parametrize(
    ("left", "right", "message"),
    [(UUID(int=1), str(UUID(int=1)), "uuid .* str"), (Suit.SPADES, Mood.SPADES, "Suit .* Mood")],
)
def test_a_join_of_keys_that_can_never_match_is_refused(left, right, message):
    with pytest.raises(mr.UserCodeError, match=message):
        mr.from_items([{"k": left}]).join(mr.from_items([{"k": right}]), "k").collect(local=True)


SCRIPT = """
import dataclasses, enum, sys, typing
import msgspec, pydantic
import mr_dag as mr

class Level(enum.Enum):
    LOW = "l"
    HIGH = "h"

@dataclasses.dataclass
class A:
    level: Level
class B(typing.NamedTuple):
    level: Level
class C(msgspec.Struct):
    level: Level
class D(pydantic.BaseModel):
    level: Level

def inside():
    class Side(enum.Enum):
        UP = 1
    return Side

Side = inside()
rows = [kind(level=level) for level in reversed(Level) for kind in (A, B, C, D)]
sent = mr.from_items(rows, 3)
made = mr.from_items(range(8), 3).map(lambda n: (A, B, C, D)[n % 4](level=list(Level)[n // 4]))
for how in ({"local": True}, {"client": sys.argv[1]}):
    assert sent.sort("level").collect(**how) == rows[4:] + rows[:4]
    counts = sent.join(made, "level", merge=True, partitions=3).aggregate("level", n=mr.count)
    assert counts.sort("level").collect(**how) == [{"level": each, "n": 16} for each in Level]
    assert made.map(lambda row: (Side.UP, 1)).reduce_by_key(max).collect(**how) == [(Side.UP, 1)]

def with_others(row):
    import beside

    return row.level, (row, Side.UP, beside.Point(1))

# The later jobs name none of the classes.
kept = sent.map(with_others).persist(sys.argv[1]).limit(8).persist(sys.argv[1])
assert kept.map(repr).collect(sys.argv[1]) == [repr(with_others(row)) for row in rows]
"""


def test_classes_of_a_script(cluster, tmp_path):
    point = "import collections\nPoint = collections.namedtuple('Point', 'x')"
    (tmp_path / "beside.py").write_text(point)
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, tmp_path / "script.py", cluster.address], check=True)


@pytest.mark.parametrize("sink", ["write_csv", "write_text"])
def test_a_reducers_values_are_no_typed_row(tmp_path, sink):
    groups = mr.from_items([1]).map_reduce(lambda n: [(n, n)], lambda key, values: [(key, values)])
    with pytest.raises(mr.OutputError, match="make a list of it"):
        getattr(groups, sink)(tmp_path).run(local=True)
