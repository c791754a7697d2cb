"""Digest one function with just the code and values that it can reach.

A job's fingerprint covers the whole source of the user's modules. Here, an edit to one function of
a module leaves the digests of the others as they were.
"""

import ast
import os
import re
import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

from mr_dag.shipping.annotations import get_annotations
from mr_dag.shipping.bytecode import outline
from mr_dag.shipping.fingerprint import GraphDigest
from mr_dag.shipping.modules import ShippedModule
from mr_dag.shipping.recipes import CachedFunction
from mr_dag.shipping.state.places import contents
from mr_dag.shipping.state.reachable import Reach

_LONGEST_PATH = 1024
_MOST_NAMES = 2000
#: Code that has one of these may reach any function of any module.
_DYNAMIC = frozenset({"modules", "import_module", "__import__", "exec", "_getframe", "__globals__"})


class Identity(NamedTuple):
    digest: str
    #: Its strings and paths, any of which may name a file.
    names: list[str]
    #: The environment variables that it reads, whose values are the worker's.
    variables: set[str]
    #: Its functions that ``functools.cache`` has wrapped.
    memoized: list[Any]


def identity_of(obj: object) -> Identity:
    """Raises ``UserCodeError`` for whatever cannot be sent to workers."""
    reach, walk = Reach(obj), _Walk()
    walk.run(obj)
    for value in reach.discovery.list_fingerprint_values():
        walk.run(value)
    places = contents(sorted(reach.module_globals))
    assigned, read = reach.environment()
    walk.write([[(place, c.digest) for place, c in places.items()], sorted(assigned.items())])
    modules = {name: each for name, each in sorted(reach.shipment.modules.items()) if each.source}
    dynamic = any(_DYNAMIC.intersection(outline(code).names) for code in reach.code)
    whole = [name for name in modules if dynamic or name not in sys.modules]
    for statement in _statements_behind({name for _, name in reach.module_globals}, modules, whole):
        walk.write(statement.text)
        walk.note(statement.strings)
    for name, module in modules.items():
        walk.write((name, module.data, module.filename if b"__file__" in module.source else ""))
    walk.note([content.value for content in places.values()])
    walk.note([text for code in reach.code for text in outline(code).strings])
    names = sorted(walk.names)[:_MOST_NAMES]
    return Identity(walk.digest.hexdigest()[:32], names, read - assigned.keys(), walk.memoized)


def digest_of(data: object) -> str:
    """For data, which may be of the user's classes."""
    digest = GraphDigest()
    digest.run(data)
    return digest.finish()


class _Walk(GraphDigest):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.memoized: list[Any] = []

    def visit(self, obj: Any) -> None:
        self.note(obj, depth=0)
        super().visit(obj)

    def _visit_named(self, obj: Any) -> None:
        super()._visit_named(obj)
        if isinstance(obj, type | FunctionType) and self.pickler.by_value(obj):
            # Libraries such as msgspec and pydantic convert values by these.
            self.visit(get_annotations(obj))
            if isinstance(obj, FunctionType) and "__file__" in outline(obj.__code__).globals:
                self.visit(obj.__globals__.get("__file__"))

    def _visit_ours(self, obj: Any) -> None:
        super()._visit_ours(obj)
        self.write(getattr(obj, "__qualname__", ""))

    def note(self, obj: Any, depth: int = 3) -> None:
        if type(obj) is str or isinstance(obj, os.PathLike):
            if 0 < len(name := os.fsdecode(obj)) <= _LONGEST_PATH and name.isprintable():
                self.names.add(name)
        elif isinstance(obj, CachedFunction):
            self.memoized.append(obj)
        elif depth and type(obj) in (list, tuple, dict) and (depth == 3 or len(obj) < 100):
            for item in obj.values() if type(obj) is dict else obj:
                self.note(item, depth - 1)


class _Statement(NamedTuple):
    """One at the top of a module."""

    #: Without line numbers and comments.
    text: str
    #: The names that it defines; none if it does more than define.
    defines: frozenset[str]
    uses: frozenset[str]
    strings: list[str]


def _statements_behind(
    names: set[str], modules: Mapping[str, ShippedModule], whole: Collection[str]
) -> list[_Statement]:
    """Those that define these names or the names that they use, and those that do more.

    Values alone would miss such things as a class's annotations, or how a connection was opened.
    """
    every = [(name in whole, s) for name, module in modules.items() for s in _parsed(module.source)]
    while True:
        found = [s for wanted, s in every if wanted or not s.defines or s.defines & names]
        if (used := {name for statement in found for name in statement.uses}) <= names:
            return found
        names = names | used


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> list[_Statement]:
    statements = []
    for statement in ast.parse(source).body:
        defines: list[str] = []
        match statement:
            case ast.Expr(value=ast.Constant()):
                continue
            case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
                continue
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                defines = [name]
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                defines = [name]
            case ast.ImportFrom(names=aliases) if aliases[0].name != "*":
                defines = [alias.asname or alias.name for alias in aliases]
            case ast.Import(names=aliases):
                defines = [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        nodes = list(ast.walk(statement))
        strings = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        uses = {n.id for n in nodes if isinstance(n, ast.Name)}
        uses |= {n.attr for n in nodes if isinstance(n, ast.Attribute)}
        uses |= {n.name for n in nodes if isinstance(n, ast.alias) and n.asname}
        # An annotation may be a string.
        quoted = (getattr(n, "annotation", None) for n in nodes)
        uses |= {w for each in filter(None, quoted) for w in re.findall(r"\w+", ast.unparse(each))}
        statements.append(
            _Statement(ast.dump(statement), frozenset(defines), frozenset(uses), strings)
        )
    return statements
