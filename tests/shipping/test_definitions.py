"""Annotations, generics and enums that are serialized by value behave the same on workers."""

import pytest

from mr_dag.shipping import bundle
from mr_dag.shipping.identity import identity_of
from tests.shipping.test_script_state import everywhere

PRELUDE = """
import abc, dataclasses, datetime, decimal, enum, functools, inspect, typing
from annotationlib import Format, get_annotations
from typing import TYPE_CHECKING, NamedTuple, TypedDict
import msgspec
if TYPE_CHECKING:
    from missing import Frame
password = "secret-1"
"""
DEFINITIONS = {
    "function": """
def scale(x: int, frame: Frame | None = None, *, more: list[Frame] = ()) -> Frame: return 2 * x
@functools.wraps(scale)
def wrapper(x): return scale(x)
@functools.cache
def cached(x: Frame): return x
def job(): return wrapper(2), cached(1), list(get_annotations(scale, format=Format.FORWARDREF))
""",
    "quoted_function_annotations": """
class Money: pass
def parse(text: "list[Money]") -> "datetime.date": pass
def job(): return repr(typing.get_type_hints(parse))
""",
    "classes_with_undefined_names": """
@dataclasses.dataclass(slots=True)
class Data:
    x: int
    frame: Frame | None = None
class Pair(NamedTuple):
    x: int
    frame: list[Frame] = None
class Row(TypedDict):
    frame: Frame
class Record(msgspec.Struct):
    x: int
    frame: Frame = None
    tags: list[str] = msgspec.field(default_factory=lambda: ["new"])
def job():
    annotations = [list(get_annotations(c, format=Format.FORWARDREF)) for c in (Data, Pair, Row)]
    return repr((Data(1), Pair(2), Row(frame=3), Record(4))), annotations
""",
    "conversion_by_annotations": """
class Node(msgspec.Struct):
    next: Node | None
    leaf: Leaf
@dataclasses.dataclass
class Leaf:
    day: datetime.date
    row: Row
    quoted: "list[Quoted]"
class Row(TypedDict):
    pair: Pair
class Pair(NamedTuple):
    price: decimal.Decimal
@dataclasses.dataclass
class Quoted:
    day: "datetime.date"
def job():
    leaf = {"day": "2026-01-02", "row": {"pair": ["1.5"]}, "quoted": [{"day": "2026-01-03"}]}
    return repr(msgspec.convert({"next": {"next": None, "leaf": leaf}, "leaf": leaf}, Node))
""",
    "pydantic": """
import pydantic
class Order(pydantic.BaseModel):
    item: Item
    parent: Order | None = None
    _frame: Frame = None
class Item[T](pydantic.BaseModel):
    count: int
    extra: T | None = None
    @pydantic.field_validator("count")
    @classmethod
    def double(cls, value: Frame) -> Frame: return 2 * value
def job():
    order = Order(item={"count": "2"}, parent={"item": {"count": 1}})
    return order.model_dump(), Item[int](count=1, extra="3").extra
""",
    "local_pydantic_model": """
import pydantic
def create_model():
    token = password
    class Local(pydantic.BaseModel):
        count: int
    return Local
Model = create_model()
def job(): return Model(count="1").count
""",
    "generics": """
type Json = dict[str, Json] | list[Json] | int
type Tree[T: int = bool] = T | list[Tree[T]]
type Call[**P, *Ts] = typing.Callable[P, tuple[*Ts]]
type Lazy = list[Frame]
class Box[T: Box, U: (int, str), V: Frame = int]:
    def get[W](self, value: W) -> T: return value
def first[T, **P, *Ts](items: list[T], rest: Lazy = None) -> T: return items[0]
class Page[T](msgspec.Struct):
    items: list[T]
type Days = list[datetime.date]
def job():
    t, u, v = Box.__type_params__
    aliases = [(a, a.__module__, a.__type_params__, a.__value__) for a in (Json, Tree, Call)]
    page = msgspec.convert({"items": [["2026-01-02"]]}, Page[Days])
    details = t.__bound__ is Box, u.__constraints__, v.__default__, first.__type_params__
    return first([Box[Box, int]().get(1)]), repr((aliases, details, page, Tree[int]))
""",
    "template_strings": """
name = "a"
GREETING = t"hello {name!r:>4}"
def job(): return GREETING.strings, GREETING.values, t"{name}{name[0:1]}".values
""",
    "enums": """
class Planet(enum.Enum):
    EARTH = (6.0, 2.0)
    TERRA = (6.0, 2.0)
    MARS = (1.0, 4.0)
    def __init__(self, mass, radius): self.mass, self.radius = mass, radius
    @property
    def density(self): return self.mass / self.radius
Planet.MARS.neighbour = Planet.EARTH
class Labelled(enum.Enum):
    def __init__(self, *arguments): self.label = arguments[-1].upper()
class Status(int, Labelled):
    def __new__(cls, code, label):
        member = int.__new__(cls, code)
        member._value_ = label
        return member
    OK = 200, "ok"
Status.OK._add_value_alias_("fine")
class Mode(enum.IntFlag, boundary=enum.CONFORM):
    WRITE = 2
    READ = 1
    BOTH = 3
class Colour(enum.StrEnum):
    RED = enum.auto()
    @classmethod
    def _missing_(cls, value): return cls.RED
class Day(datetime.date, enum.Enum):
    FIRST = 2026, 1, 1
class Size(NamedTuple):
    width: int
    height: int
class Paper(Size, enum.Enum):
    A4 = 210, 297
class Point(tuple, enum.Enum):
    ORIGIN = 0, 0
@dataclasses.dataclass(frozen=True)
class Animal:
    legs: int
class Pet(Animal, enum.Enum):
    DOG = 4
def job():
    return (
        Planet.TERRA.density, Planet((1.0, 4.0)).neighbour.name, Status("fine") + 1,
        Status.OK.label, Pet.DOG.legs,
        repr((list(Planet), Mode(7), list(Mode.BOTH), ~Mode.READ, Pet.DOG, Point.ORIGIN)),
        f"{Colour('blue')}", Day.FIRST.isoformat(), Paper.A4.height, len(Point.ORIGIN),
    )
""",
}


@pytest.mark.parametrize("source", DEFINITIONS.values(), ids=DEFINITIONS)
def test_definitions_behave_the_same_and_send_no_secret(client, load_dag_file, source):
    job = load_dag_file(PRELUDE + source).job
    assert b"secret-" not in bundle.pack(job)
    fingerprint = bundle.fingerprint(job)
    assert identity_of(job).digest
    everywhere(job, client)
    assert bundle.fingerprint(load_dag_file(PRELUDE + source).job) == fingerprint


@pytest.mark.parametrize(
    "source",
    [
        "type Value = {}",
        "import pydantic\nclass Value(pydantic.BaseModel): x: {}",
        "import pydantic\nclass Value(pydantic.BaseModel):\n x: str\n"
        " check = pydantic.field_validator('x')(lambda value: {}(value))",
        "class Value(TypedDict): x: {}",
        "class Value(enum.Enum):\n A = 1\n def __init__(self, _): pass\nValue.A.parse = {}",
    ],
)
def test_types_and_member_attributes_enter_the_fingerprint(load_dag_file, source):
    values = (load_dag_file(PRELUDE + source.format(name)).Value for name in ("int", "str"))
    assert len(set(map(bundle.fingerprint, values))) == 2


def test_script_sets_an_attribute_of_a_modules_enum_member(client, module):
    level = module("levels", "import enum\nclass Level(enum.Enum):\n LOW = 1").Level
    level.LOW.limit = 5
    assert everywhere(lambda: level.LOW.limit, client) == 5


@pytest.mark.parametrize("source", DEFINITIONS.values(), ids=DEFINITIONS)
def test_definitions_of_a_module_that_the_script_has_used(client, module, source):
    job = module("definitions", PRELUDE + source).job
    digests = bundle.fingerprint(job), identity_of(job).digest
    assert job() == everywhere(job, client)
    assert (bundle.fingerprint(job), identity_of(job).digest) == digests


@pytest.mark.parametrize(
    "header", ["@dataclasses.dataclass\nclass Row", "class Row(TypedDict)", "class Row(NamedTuple)"]
)
def test_class_that_msgspec_has_decoded_is_sent(client, load_dag_file, header):
    source = f"""{PRELUDE}{header}: count: int
def job(): return msgspec.json.encode(msgspec.convert(DATA, Row, strict=False))
DATA = ["1"] if issubclass(Row, tuple) else {{"count": "1"}}
"""
    job = load_dag_file(source).job
    fingerprint, expected = bundle.fingerprint(job), job()
    assert bundle.fingerprint(job) == fingerprint
    assert everywhere(job, client) == expected
