"""Read from a function's bytecode which fields of its record it uses.

Each load of the record is matched against a few patterns, such as ``row["name"]``. Any other use
counts as a use of the whole record, as does every function on an unknown version of Python.
"""

import dis
import inspect
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import Placeholder, partial
from operator import itemgetter
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from mr_dag.shipping.bytecode import is_bytecode_known
from mr_dag.shipping.modules import is_installed
from mr_dag.shipping.reflection import may_see_variables


class Use(Enum):
    WHOLE = "whole"
    #: Whether it is empty.
    TRUTH = "truth"
    #: Only that it is there, as for the items of a tuple that is unpacked.
    PRESENCE = "presence"


class Read(NamedTuple):
    #: The indices that lead from the record to a row, as in ``pair[0]``.
    path: tuple[int, ...]
    #: A field's name, or what else is used of the row.
    what: str | Use


class _Op(NamedTuple):
    name: str
    value: Any = None
    is_jump_target: bool = False

    @property
    def variables(self) -> tuple[str, ...]:
        if "FAST" not in self.name and "DEREF" not in self.name:
            return ()
        return self.value if type(self.value) is tuple else (self.value,)


_WHOLE = frozenset({Read((), Use.WHOLE)})
_DEEPEST = 8
#: Specialized instructions, and the general one that each is equivalent to.
_GENERAL_OPNAMES = {"LOAD_FAST_CHECK": "LOAD_FAST", "LOAD_SMALL_INT": "LOAD_CONST"}
#: These do nothing with the value of the variable that they name.
_HARMLESS = (
    "STORE_FAST",
    "STORE_DEREF",
    "DELETE_FAST",
    "DELETE_DEREF",
    "MAKE_CELL",
    "LOAD_CLOSURE",
)
_LOADS = ("LOAD_FAST", "LOAD_DEREF")


def reads_of(function: Any) -> frozenset[Read]:
    """What ``function(record)`` uses of the record."""
    if type(function) is itemgetter:
        return frozenset(_item((), key) for key in function.__reduce__()[1])
    target = _resolve_call(function)
    if target is None or not is_bytecode_known():
        return _WHOLE
    body, record_index = target
    code = body.__code__
    if record_index >= code.co_argcount or may_see_variables(function, body):
        return _WHOLE
    return frozenset(_Scan(code).reads({code.co_varnames[record_index]: {()}}))


def may_differ_on_workers(function: Any) -> bool:
    """An installed package does not travel, so a worker may have another version of it."""
    target = _resolve_call(function)
    return target is not None and is_installed(target[0].__code__.co_filename)


def _resolve_call(function: Any, index: int = 0) -> tuple[FunctionType, int] | None:
    """Return the Python function that a call runs, and the new position of argument ``index``."""
    if type(function) is FunctionType:
        return function, index
    if type(function) is MethodType:
        return _resolve_call(function.__func__, index + 1)
    if type(function) is staticmethod:
        return _resolve_call(function.__func__, index)
    call = inspect.getattr_static(type(function), "__call__", None)
    if type(call) in (FunctionType, staticmethod, classmethod):
        return _resolve_call(call.__get__(function, type(function)), index)
    if call is partial.__call__:
        # A subclass may override the attributes, which the call itself does not read.
        inner, arguments = (vars(partial)[name].__get__(function) for name in ("func", "args"))
        padded = (*arguments, *[Placeholder] * (index + 1))
        unbound = [position for position, value in enumerate(padded) if value is Placeholder]
        return _resolve_call(inner, unbound[index])
    return None


def _item(path: tuple[int, ...], key: object) -> Read:
    if type(key) is int:
        return Read((*path, key), Use.WHOLE)
    return Read(path, key if type(key) is str else Use.WHOLE)


def _ops(code: CodeType) -> Iterator[_Op]:
    """The instructions, with combined and specialized ones replaced by their general form."""
    cells = code.co_cellvars + code.co_freevars

    def create_op(name: str, value: Any, is_jump_target: bool = False) -> _Op:
        name = _GENERAL_OPNAMES.get(name, name)
        # This loads the cell for an inner function, whose own code is scanned.
        is_capture = name == "LOAD_FAST" and value in cells
        return _Op("LOAD_CLOSURE" if is_capture else name, value, is_jump_target)

    for each in dis.get_instructions(code):
        name = each.opname.replace("_BORROW", "")
        if name in ("LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"):
            first, second, _ = name.split("_FAST")
            yield create_op(f"{first}_FAST", each.argval[0], each.is_jump_target)
            yield create_op(f"{second[1:]}_FAST", each.argval[1])
        elif name == "BINARY_OP" and each.argrepr == "[]":
            yield _Op("BINARY_SUBSCR")
        elif name == "LOAD_ATTR" and each.argrepr != each.argval:
            yield _Op("LOAD_METHOD", each.argval)
        elif name != "EXTENDED_ARG" or each.is_jump_target:
            yield create_op(name, each.argval, each.is_jump_target)


class _Scan:
    """Order is ignored: a variable stands for every part of the record that it is ever given."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._ops = list(_ops(code))
        self._aliases: dict[str, set[tuple[int, ...]]] = {}
        self._pending: list[tuple[str, tuple[int, ...]]] = []

    def reads(self, given: Mapping[str, set[tuple[int, ...]]]) -> Iterator[Read]:
        self._pending += [(name, path) for name, paths in given.items() for path in paths]
        while self._pending:
            name, path = self._pending.pop()
            if path not in (paths := self._aliases.setdefault(name, set())):
                paths.add(path)
                yield from self._of_variable(name, path)
        for inner in self._code.co_consts:
            if isinstance(inner, CodeType):
                shared = {name: self._aliases.get(name, set()) for name in inner.co_freevars}
                yield from _Scan(inner).reads(shared)

    def _of_variable(self, name: str, path: tuple[int, ...]) -> Iterator[Read]:
        for at, op in enumerate(self._ops):
            if op.name in _LOADS and op.value == name:
                match self._ops[at - 1 : at + 2]:
                    case [("LOAD_CONST", str(key), _), (_, _, False), ("CONTAINS_OP", _, _)]:
                        yield _item(path, key)
                    case _:
                        yield from self._of_value(at + 1, path)
            elif op.name not in _HARMLESS and name in op.variables:
                yield Read(path, Use.WHOLE)

    def _of_value(self, at: int, path: tuple[int, ...]) -> Iterator[Read]:
        """What the instructions from ``at`` on do with the part that is on top of the stack."""
        match [op[:2] for op in self._ops[at : at + 4]]:
            case _ if len(path) > _DEEPEST:
                yield Read(path, Use.WHOLE)
            case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *_] if type(key) is int:
                yield Read((*path, key), Use.PRESENCE)
                yield from self._of_value(at + 2, (*path, key))
            case [("LOAD_CONST", key), ("BINARY_SUBSCR", _), *_] | [
                ("LOAD_METHOD", "get"),
                ("LOAD_CONST", str(key)),
                ("CALL", 1),
                *_,
            ]:
                yield _item(path, key)
            case [("LOAD_METHOD", "get"), ("LOAD_CONST", str(key)), default, ("CALL", 2)] if (
                default[0] in ("LOAD_CONST", "LOAD_GLOBAL", *_LOADS)
                or default in (("BUILD_LIST", 0), ("BUILD_MAP", 0))
            ):
                yield _item(path, key)
            case [("POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE", _), *_] | [
                ("LOAD_CONST", None),
                ("IS_OP", _),
                *_,
            ]:
                pass
            case [("TO_BOOL", _), *_]:
                yield Read(path, Use.TRUTH)
            case [("UNPACK_SEQUENCE", count), *_]:
                yield from self._unpacked(at + 1, count, path)
            case [("STORE_FAST" | "STORE_DEREF", name), *_] if name not in self._code.co_freevars:
                self._pending.append((name, path))
            case _:
                yield Read(path, Use.WHOLE)

    def _unpacked(self, at: int, count: int, path: tuple[int, ...]) -> Iterator[Read]:
        """As in ``left, right = pair``, and ``(a, b), c = pair``."""
        waiting = [(*path, index) for index in reversed(range(count))]
        yield Read((*path, 0), Use.PRESENCE)
        while waiting:
            op, part = self._ops[at], waiting.pop()
            if op.name == "UNPACK_SEQUENCE":
                yield Read((*part, 0), Use.PRESENCE)
                waiting += [(*part, index) for index in reversed(range(op.value))]
            elif op.name in ("STORE_FAST", "STORE_DEREF"):
                yield from self._of_value(at, part)
            else:
                yield Read(path, Use.WHOLE)
                return
            at += 1
