"""What a job must give, worked out in plain Python, and the inputs to try it on."""

import datetime as dt
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from uuid import UUID
from zoneinfo import ZoneInfo

from hypothesis import strategies as st


class Suit(Enum):
    """Neither its names nor its values are in the order of its members."""

    SPADES = 2
    CLUBS = "clubs"
    HEARTS = 1
    SWORDS = 2


class Mood(Enum):
    SPADES = 2


class Access(Flag):
    ADMIN = 256
    READ = 1
    WRITE = 2


class Size(IntEnum):
    ONE = 1


class Letter(StrEnum):
    A = "a"


UUIDS = [UUID(int=n) for n in (1, 0, 2**127, 256)]
ENUMS = [*Suit, *Mood, *Access, Access(0), Access(3), Size.ONE, Letter.A]
SPANS = [
    dt.time(0),
    dt.time(0, 0, 0, 1),
    dt.timedelta(0),
    -dt.timedelta.resolution,
    dt.timedelta.max,
]


def order(key):
    """The documented order of keys, written without the engine's code."""
    if key is None:
        return (0,)
    if isinstance(key, tuple):
        return (12, [order(part) for part in key])
    if isinstance(key, int | float | Decimal):
        return (2,) if key != key else (1, key)
    if isinstance(key, dt.datetime):
        return (7, key - dt.datetime(1970, 1, 1, tzinfo=dt.UTC)) if key.tzinfo else (6, key)
    if isinstance(key, str):
        return (3, key)
    if isinstance(key, Enum):
        place = key.value if isinstance(key, Flag) else list(type(key)).index(key)
        return (11, type(key).__name__, place)
    return ({bytes: 4, dt.date: 5, dt.time: 8, dt.timedelta: 9, UUID: 10}[type(key)], key)


def map_reduce(records, mapper, reducer, order_by=None):
    groups = []
    pairs = [pair for record in records for pair in mapper(record)]
    for key, value in sorted(pairs, key=lambda pair: order(pair[0])):
        if not groups or order(groups[-1][0]) != order(key):
            groups.append((key, []))
        groups[-1][1].append(value)
    if order_by:
        groups = [(key, sorted(values, key=order_by)) for key, values in groups]
    return [out for key, values in groups for out in reducer(key, iter(values))]


def exactly(records):
    """Tells 1 from 1.0 and a tuple from a list, and lets NaN equal itself."""
    return [repr(record) for record in records]


zones = st.sampled_from([dt.UTC, dt.timezone(dt.timedelta(hours=2))])
moments = st.sampled_from(
    [dt.datetime(2024, 1, 1, hour) for hour in (0, 2)] + [dt.datetime(9999, 1, 1)]
)
#: 01:00 comes twice in New York that night, and Python takes the two for equal.
CLOCKS_GO_BACK = [
    dt.datetime(2021, 11, 7, hour, tzinfo=dt.UTC).astimezone(zone)
    for zone in (ZoneInfo("America/New_York"), dt.UTC)
    for hour in (5, 6)
]
KEY_KINDS = [
    st.sampled_from(CLOCKS_GO_BACK),
    st.text("ab\0é\ud800", max_size=3),
    st.text("ab", max_size=3).map(lambda tail: "a common prefix/" + tail * 5),
    st.binary(max_size=2),
    st.integers(-3, 3),
    st.sampled_from([2**53, 2**53 + 1, -(2**63), 2**63 - 1, 0, 1]),
    st.sampled_from([2**63, 10**30, -(10**400), 1]),
    st.sampled_from([0.0, -0.0, 1.0, 0.5, float("nan"), float("inf"), 2.0**53, 2.0**63, 1e30]),
    st.sampled_from([Decimal(1), Decimal("0.5"), Decimal("0.1")]),
    *map(st.sampled_from, (UUIDS, ENUMS, SPANS)),
    st.booleans(),
    st.none(),
    st.dates(dt.date(1969, 12, 30), dt.date(1970, 1, 2)),
    moments,
    moments.map(lambda moment: moment.replace(tzinfo=dt.timezone(dt.timedelta(hours=-2)))),
    st.builds(lambda moment, zone: moment.replace(tzinfo=zone), moments, zones),
]
atoms = st.lists(st.sampled_from(KEY_KINDS), min_size=1, max_size=3).map(st.one_of)
#: A strategy of strategies: each job draws from a few kinds, so that typed columns are met too.
key_types = st.one_of(
    atoms,
    st.lists(atoms, min_size=1, max_size=3).map(lambda fields: st.tuples(*fields)),
    atoms.map(
        lambda atom: st.recursive(
            atom, lambda inner: st.lists(inner, max_size=2).map(tuple), max_leaves=3
        )
    ),
)
value_types = st.one_of(
    atoms,
    atoms.map(lambda atom: st.fixed_dictionaries({"a": atom, "b": st.lists(atom, max_size=2)})),
    atoms.map(lambda atom: st.none() | st.fixed_dictionaries({"a": atom}, optional={"": atom})),
    atoms.map(lambda atom: st.none() | st.tuples(atom, atom) | st.lists(atom, max_size=2)),
)


@st.composite
def pairs(draw, values=None):
    pair = st.tuples(draw(key_types), draw(value_types) if values is None else values)
    return draw(st.lists(pair, max_size=25)) * draw(st.sampled_from([1, 1, 7]))


shapes = st.fixed_dictionaries(
    {
        "splits": st.integers(1, 4),
        "partitions": st.integers(1, 4),
        "task_memory": st.sampled_from([1000, 20_000, None]),
    }
)
