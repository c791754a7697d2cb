"""A function gives the same on a row with only the fields that it is found to read."""

import collections
import dataclasses
import datetime
import enum
import functools
import itertools
import logging
import operator
import re
import sys
import textwrap
import types
import urllib.parse

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mr_dag as mr
from mr_dag.shipping.field_reads import Read, Use, reads_of

ROW = {"a": 1, "b": "two", "c": [3], "secret": 4}
#: Expressions in which X is the row, with the fields that they read.
NAMED = {
    'X["a"]': "a",
    'X["c"][0]': "c",
    'X["missing"]': "missing",
    'X.get("b")': "b",
    'X.get("missing", 5)': "missing",
    'X.get("b", [])': "b",
    'X.get("a", KEY)': "a",
    '"c" in X': "c",
    '"missing" not in X': "missing",
    'f"{X["b"]}"'.replace('["b"]', "['b']"): "b",
    '[X["a"] for _ in range(2)]': "a",
    'any(X["a"] for _ in range(2))': "a",
    '(lambda: X["a"])()': "a",
    't"{X["b"]}".values': "b",
    'None if X is None else X["a"]': "a",
}
ESCAPES = [
    *("X", "[X]", "(X, 1)", "{**X}", "dict(**X)", "dict(X)", "X | {}", "{} | X", "[*X]"),
    *("len(X)", "repr(X)", 'f"{X}"', '"%(secret)s" % X', '"{secret}".format_map(X)', "X == ROW"),
    *("[k for k in X]", "[X[k] for k in ROW]", "sorted(X.items())", "list(X.values())"),
    *("X[KEY]", 'X["sec" + TAIL]', 'X["a" if not KEY else "secret"]', 'X[KEY or "a"]', "X.copy()"),
    *("X.get(KEY)", 'X.get("sec" + TAIL)', 'X.get("SECRET".lower())', 'X.get("missing", X)'),
    *('X.get("sec%s" % TAIL, 1)', 'X.get("a"[:0] + KEY)', "X.get(*[KEY])", 'X.pop("secret")'),
    *("KEY in X", '(KEY or "a") in X', '(KEY if KEY else "a") in X', "X in [ROW]"),
    *("helper(X)", "helper(row=X)", "call(X.get, KEY)", 'call(X.get, "secret")', "(lambda: X)()"),
    *("(lambda r=X: r[KEY])()", "(y := X)[KEY]", "(X if KEY else {})[KEY]", "(X or {})[KEY]"),
    *('t"{X}".values', "(lambda: X).__closure__[0].cell_contents", "[X for X in [X]]"),
    *("[lambda: X for X in [X]][0]()", 'sys._getframe().f_locals.get("row")'),
    *("bool(X)", "not X", "1 if X else 0", "X and 1", "X.__getitem__(KEY)", "next(X for _ in 'a')"),
    *('locals()["row"]', 'vars()["row"]', 'eval("row")', 'disguised()["row"]', "peek()"),
    *(
        'sys._getframe().f_locals["row"]',
        "Tools.peek()",
        "indirect_peek()",
        'attrgetter("f_locals")(getattr(sys, "_getframe")())["row"]',
    ),
]
BODIES = [
    "return E",
    "yield E",
    "kept.append(E)",
    "box = {}\nbox['k'] = E\nreturn box",
    "global stored\nstored = E\nreturn stored",
    "other = X\nreturn OTHER",
    "other = None\nwhile 1:\n    if other is not None:\n        return OTHER\n    other = X",
    "other, n = X, 1\nreturn OTHER",
    "first = other = X\nreturn OTHER",
    "def inner():\n    return E\nreturn inner()",
    "other = None\ndef inner():\n    nonlocal other\n    other = X\ninner()\nreturn OTHER",
    "class Inner:\n    value = E\nreturn Inner.value",
    "try:\n    1 / 0\nexcept ZeroDivisionError:\n    return E",
    "match X:\n    case {'secret': s}:\n        return s, E",
    "for other in [X]:\n    return OTHER",
    "w, x, y, z = X\nreturn E",
    "X['new'] = 1\ndel X['secret']\nreturn E",
    "X |= {'a': 7}\nreturn E",
    "many = [" + ", ".join(f"KEY * {n}" for n in range(300)) + "]\nreturn E",
]
ANNOTATION_BODIES = [
    "def inner(a: E): pass\nreturn inner.__annotations__",
    "type Alias = E\nreturn Alias.__value__",
]
PRELUDE = """
KEY, TAIL, kept, disguised = "secret", "ret", [], locals
helper = lambda row: row["secret"]
call = lambda function, key: function(key)
peek = lambda depth=1: sys._getframe(depth).f_locals["row"]
indirect_peek = lambda: peek(2)
class Tools:
    @staticmethod
    def peek():
        return sys._getframe(1).f_locals["row"]
"""


def made(body, expression):
    body = body.replace("OTHER", expression.replace("X", "other"))
    body = body.replace("return E", f"return {expression}").replace(", E", f", {expression}")
    for before in ("yield ", "append(", "= ", "a: "):
        body = body.replace(f"{before}E", f"{before}({expression})")
    source = f"{PRELUDE}def function(row):\n{textwrap.indent(body.replace('X', 'row'), '    ')}"
    namespace = {"sys": sys, "ROW": ROW, "attrgetter": operator.attrgetter}
    exec(source, namespace)
    return namespace["function"]


def fields_of(function):
    """``None`` for all of them."""
    reads = reads_of(function)
    if all(not read.path and isinstance(read.what, str) for read in reads):
        return {read.what for read in reads}
    return None


def behaviour(function, row):
    kept = function.__globals__["kept"]
    kept.clear()
    try:
        result = function(row)
        return repr((list(result) if hasattr(result, "send") else result, kept))
    except Exception as error:
        return repr(error)


def check(function):
    if (fields := fields_of(function)) is not None:
        for row in (ROW, {"secret": 1}):
            part = {name: value for name, value in row.items() if name in fields}
            assert behaviour(function, part) == behaviour(function, dict(row))


@pytest.mark.parametrize("body", BODIES + ANNOTATION_BODIES, ids=itertools.count())
def test_no_way_out_goes_unseen(body):
    for expression in [*NAMED, *ESCAPES]:
        if not (body in ANNOTATION_BODIES and ":=" in expression):
            check(made(body, expression))


@settings(max_examples=200)
@given(
    st.sampled_from(BODIES[:-1]),
    st.lists(st.sampled_from([*NAMED] * 8 + ESCAPES), min_size=2, max_size=2),
    st.sampled_from(["({}, {})", "({}) and ({})", "({}) if ({}) else 0", "X.get(({}), ({}))"]),
)
def test_nor_in_combination(body, expressions, form):
    check(made(body, form.format(*expressions)))


@pytest.mark.parametrize("body", [*BODIES[:7], BODIES[-1]], ids=range(8))
def test_named_fields_are_found(body):
    for expression, field in NAMED.items():
        assert fields_of(made(body, expression)) == {field}, expression


def test_every_escape_means_all_fields():
    assert [each for each in ESCAPES if fields_of(made("return E", each)) is not None] == []


class Scorer:
    def __call__(self, row):
        return row["a"]

    def method(self, factor, row):
        return factor * row["a"]

    async def later(self, row):
        return row["a"]


class Misleading(functools.partial):
    def __call__(self, row):
        return row


def test_kinds_of_callables():
    scorer = Scorer()
    for known in (scorer, scorer.later, functools.partial(scorer.method, 2)):
        assert fields_of(known) == {"a"}
    assert fields_of(operator.itemgetter("a", "b")) == {"a", "b"}
    wrapped = functools.wraps(scorer.later)(lambda *args: args)
    for unknown in (wrapped, Misleading(scorer), Scorer, str, functools.cache(scorer), len):
        assert fields_of(unknown) is None


def test_record_parameter_follows_every_binding():
    def function(a, b, c, d, e=ROW, *, f=ROW):
        return a["a"], b["b"], c["c"], d["d"], e["e"], f["f"]

    class Subclass(functools.partial):
        args = ()

    class Owner:
        def method(self, a, b):
            return a["a"], b["b"]

        bound = functools.partialmethod(method, ROW)
        __call__ = staticmethod(function)

    hole = functools.Placeholder
    inner = Subclass(function, hole, ROW, hole, ROW)
    callables = {
        "a": [functools.partial(function, hole, 1, 2, 3, f=4), staticmethod(function), Owner()],
        "b": [Owner().bound, functools.partial(Owner().method, ROW)],
        "c": [functools.partial(inner, ROW), types.MethodType(inner, ROW)],
        "e": [Subclass(inner, ROW, ROW)],
    }
    for field, functions in callables.items():
        assert [fields_of(each) for each in functions] == [{field}] * len(functions)


@settings(max_examples=100, derandomize=True)
@given(st.lists(st.lists(st.booleans(), max_size=3), min_size=1, max_size=3))
def test_nested_partials_read_the_fields_that_the_call_reads(layers):
    def function(a=None, b=None, c=None, d=None, *rest):
        return a and a["a"], b and b["b"], c and c["c"], d and d["d"]

    for layer in layers:
        arguments = [functools.Placeholder if is_hole else None for is_hole in layer]
        function = functools.partial(function, *arguments, None)
        function.attribute = 1  # This stops the next partial from flattening it.
    try:
        expected = {name for name in function(dict(zip("abcd", "abcd", strict=True))) if name}
    except TypeError:  # More than one placeholder is left.
        return
    assert {read.what for read in reads_of(function) if type(read.what) is str} == expected


def test_placeholder_job_reads_its_fields(tmp_path):
    def convert(row, rate, config):
        return row.get("amount", 0) * rate * config.get("scale", 1)

    (tmp_path / "rows.jsonl").write_text('{"amount": 10, "other": 1}\n{"amount": 20}\n')
    function = functools.partial(convert, functools.Placeholder, 1.5, config={})
    dataset = mr.read_jsonl(tmp_path / "rows.jsonl").map(function)
    assert dataset.collect(local=True) == [15.0, 30.0]
    assert "fields: 'amount'" in dataset.explain()


def test_the_sides_of_a_pair_are_told_apart():
    def unpacking(pair):
        (a, _), b = pair
        return a["x"], b

    assert {read for read in reads_of(unpacking) if read.what != Use.PRESENCE} == {
        Read((0, 0), "x"),
        Read((1,), Use.WHOLE),
    }

    def descending(pair):
        while pair is not None:
            pair = pair[0]

    assert any(read.what == Use.WHOLE for read in reads_of(descending))


#: Ways to a data frame F, whose ``query`` finds the row among its caller's variables.
LIBRARIES = {
    "global": ("", "frame"),
    "module": ("", "pd.DataFrame({'x': [1, 5]})"),
    "class": ("from pandas import DataFrame", "DataFrame({'x': [1, 5]})"),
    "container": ("frames = {'k': [(frame,)]}", "frames['k'][0][0]"),
    "attribute": ("box = types.SimpleNamespace(frame=frame)", "box.frame"),
    "class attribute": ("class A:\n    f = frame\nclass B(A): ...", "B().f"),
    "property": ("class A:\n    f = property(lambda _: frame)\na = A()", "a.f"),
    "helper": ("load = functools.cache(lambda: frame)", "load()"),
    "default": ("def load(f=frame):\n    return f", "load()"),
    "import": (
        "def load():\n    import pandas\n    return pandas.DataFrame({'x': [1, 5]})",
        "load()",
    ),
    "pickle": ("import pickle\nsaved = pickle.dumps(frame)", "pickle.loads(saved)"),
    "own module": ("own = types.ModuleType('own')\nown.table = frame", "own.table"),
    "computed": ("own = types.ModuleType('own')\nown.ab = frame", "getattr(own, 'AB'.lower())"),
    "globals": ("", "globals()['FRAME'.lower()]"),
}


@pytest.mark.parametrize(("prelude", "frame"), LIBRARIES.values(), ids=LIBRARIES)
def test_a_library_that_may_look_at_its_caller_gets_all_fields(prelude, frame):
    namespace = {"pd": pd, "frame": pd.DataFrame({"x": [1, 5]})}
    source = f"import functools, types\n{prelude}\nf = lambda row: len({frame}.query(QUERY))"
    exec(source, namespace := namespace | {"QUERY": "x > @row.get('secret', 0)"})
    assert (namespace["f"](ROW), namespace["f"]({})) == (1, 2)
    assert fields_of(namespace["f"]) is None


def test_a_query_of_a_frame_that_is_loaded_later_gets_all_fields():
    later = {}
    assert fields_of(lambda row: later["frame"].query("x > @row.get('y')")) is None


def test_plain_modules_and_the_users_own_objects_leave_no_doubt():
    @dataclasses.dataclass(frozen=True)
    class Rate:
        factor: float

    Level, Point = enum.Enum("Level", "LOW"), collections.namedtuple("Point", "x")
    rates, pattern = {"two": Rate(2.0), "ring": []}, re.compile("@example")
    rates["ring"].append(rates)
    logger, parse = logging.getLogger("job"), functools.cache(urllib.parse.urlparse)

    def function(row):
        import json

        logger.info(json.dumps(Point(Level.LOW.name)), datetime.date.today())
        return rates[row["b"]].factor, pattern.match(parse(row["b"]).query)

    assert fields_of(function) == {"b"}
