"""Read from a function's bytecode what it refers to.

Patterns of several instructions hold for one version of Python. On any other, the results are
supersets: a function may import any module and read any environment variable that it names.
"""

import dis
import functools
import re
import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from mr_dag.shipping.modules import imported_names

_KNOWN_VERSION = "cpython-314"
_ATTRIBUTE_OPNAMES = frozenset({"LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR", "LOAD_SUPER_ATTR"})
#: Any other instruction that has a name as its argument may use a global.
_NON_GLOBAL_OPNAMES = {
    *_ATTRIBUTE_OPNAMES,
    "IMPORT_NAME",
    "IMPORT_FROM",
    "STORE_NAME",
    "DELETE_NAME",
}
_MAX_IMPORT_LEVEL = 8
_ADDING = frozenset({"setdefault", "append", "add", "update"})
#: The name in ``getattr(settings, "RATE")`` or in ``"{0.RATE}".format(settings)``.
_NAME_IN_TEXT = re.compile(r"(?:^|\.)(\w+)(?=$|[.}:!\[])")
#: pandas reads ``RATE`` from its caller's frame in ``frame.query("amount > @RATE")``.
_FRAME_VARIABLE = re.compile(r"(?<!\w)@(\w+)")


class CodeOutline(NamedTuple):
    """What a function and the functions inside it refer to. It is cached: do not change it."""

    globals: list[str]
    #: Every name, attributes included.
    names: list[str]
    #: (module, level, members) for each import.
    imports: list[tuple[str, int, tuple[str, ...]]]
    strings: list[str]
    #: The globals and attributes that it assigns.
    assigned: list[str]
    #: The methods by which it puts items in some container.
    insertions: list[str]
    #: Each environment variable that it reads by a literal name. At the top of a module or class,
    #: the name that is assigned next comes with it, or ``None`` if that is unknown.
    environment: list[tuple[str, str | None]]
    #: The variable of each ``variable.__subclasses__``, or ``None`` for any other receiver.
    subclass_receivers: list[str | None]
    #: The constant of each ``parameter["key"]`` and ``parameter.get("key")``.
    parameter_keys: list[str]
    #: Each use of ``globals``, and of ``eval`` or ``exec`` without a namespace argument.
    namespace_reads: list[str]

    def uses_namespace(self) -> bool:
        """Whether it calls a built-in that may read any global of its module."""
        return bool(self.namespace_reads)

    def names_in_strings(self) -> set[str]:
        return {name for text in self.strings for name in _NAME_IN_TEXT.findall(text)}


def is_bytecode_known() -> bool:
    """Whether this package's instruction patterns were written for the running Python."""
    return sys.implementation.cache_tag == _KNOWN_VERSION


@functools.lru_cache(maxsize=4096)
def outline(code: CodeType) -> CodeOutline:
    found = CodeOutline([], list(code.co_names), [], [], [], [], [], [], [], [])
    found.insertions.extend(_ADDING.intersection(code.co_names))
    steps = [s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for index, step in enumerate(steps):
        if step.opcode in dis.hasname and step.opname not in _NON_GLOBAL_OPNAMES:
            found.globals.append(step.argval)
            if step.argval in ("globals", "eval", "exec") and not _passes_namespace(steps[index:]):
                found.namespace_reads.append(step.argval)
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            found.assigned.append(step.argval)
        elif step.opname == "STORE_SUBSCR":
            found.insertions.append("__setitem__")
    (_match_patterns if is_bytecode_known() else _assume_patterns)(code, steps, found)
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            for field, inner in outline(constant)._asdict().items():
                getattr(found, field).extend(inner)
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, str):
            found.strings.append(constant)
            if "import_module" in code.co_names:
                found.imports.append((constant, 0, ()))
            if "query" in code.co_names or "eval" in code.co_names:
                frame_variables = _FRAME_VARIABLE.findall(constant)
                found.globals.extend(frame_variables)
                found.names.extend(frame_variables)
    for names in (found.globals, found.names):
        names[:] = dict.fromkeys(names)
    return found


def _passes_namespace(steps: list[dis.Instruction]) -> bool:
    """Whether the function that ``steps[0]`` loads gets a second argument other than ``None``."""
    starts = [s.positions and (s.positions.lineno, s.positions.col_offset) for s in steps]
    if not is_bytecode_known() or not starts[0] or None in starts[0]:
        return False
    # The arguments are later in the source, and the call starts where the function's name does.
    for index, step in enumerate(steps[1:], 1):
        if starts[index] == starts[0]:
            return step.opname == "CALL" and step.argval > 1
        if step.argrepr == "None" and steps[index - 1].argval != "__builtins__":
            break
    return False


def _match_patterns(code: CodeType, steps: list[dis.Instruction], result: CodeOutline) -> None:
    parameters = code.co_varnames[: code.co_argcount]
    for index, step in enumerate(steps):
        previous = steps[index - 1]
        if step.opname == "IMPORT_NAME":
            result.imports.append((step.argval, steps[index - 2].argval, previous.argval or ()))
        elif step.argval == "__subclasses__":
            is_variable = previous.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
            is_direct = is_variable and step.opname == "LOAD_ATTR" and not step.is_jump_target
            result.subclass_receivers.append(previous.argval if is_direct else None)
        elif step.opname == "LOAD_CONST" and type(step.argval) is str:
            receiver = steps[index - 2] if previous.argval == "get" else previous
            is_subscript = steps[index + 1].argrepr == "[]" or receiver is not previous
            if _names_a_variable(steps, index):
                targets = (later.argval for later in steps[index:] if later.opname == "STORE_NAME")
                result.environment.append((step.argval, next(targets, "")))
            elif is_subscript and _get_loaded_variable(receiver) in parameters:
                result.parameter_keys.append(step.argval)


def _assume_patterns(code: CodeType, steps: list[dis.Instruction], result: CodeOutline) -> None:
    """Add to ``result`` whatever ``_match_patterns`` could find, in any order of instructions."""
    unrelated = _ATTRIBUTE_OPNAMES | {"LOAD_GLOBAL", "LOAD_NAME", "STORE_NAME", "IMPORT_FROM"}
    for step in steps:
        if step.opcode in dis.hasname and step.opname not in unrelated:
            levels = range(0 if step.argval else 1, _MAX_IMPORT_LEVEL)
            result.imports.extend((step.argval, level, code.co_names) for level in levels)
    if not {"environ", "getenv"}.isdisjoint(code.co_names):
        result.environment.extend((text, None) for text in code.co_consts if type(text) is str)
    if "__subclasses__" in code.co_names + code.co_consts:
        result.subclass_receivers.append(None)


def _get_loaded_variable(step: dis.Instruction) -> Any:
    """Return the name that ``step`` loads last: one instruction may load two variables."""
    if step.opcode in dis.hasconst:
        return None
    return step.argval[-1] if type(step.argval) is tuple else step.argval


def _names_a_variable(steps: list[dis.Instruction], index: int) -> bool:
    """Whether a constant is the ``X`` of ``environ[X]``, ``environ.get(X)`` or ``getenv(X)``."""
    before = [step.argval for step in steps[max(index - 2, 0) : index]]
    reads = before[-1:] in (["environ"], ["getenv"]) or before == ["environ", "get"]
    return reads and steps[index + 1].opname != "STORE_SUBSCR"


def assigned_attributes(frame: FrameType) -> Iterator[tuple[object, str]]:
    """(owner, name) for each ``variable.name = ...`` in a running function or script."""
    known = ChainMap(frame.f_locals, frame.f_globals)
    steps = [s for s in dis.get_instructions(frame.f_code) if s.opname != "EXTENDED_ARG"]
    for load, store in pairwise(steps):
        if store.opname == "STORE_ATTR":
            code = frame.f_code
            candidates = code.co_names + code.co_varnames + code.co_cellvars + code.co_freevars
            for variable in [_get_loaded_variable(load)] if is_bytecode_known() else candidates:
                yield known.get(variable), store.argval


def variables(function: FunctionType) -> Iterator[tuple[str, str, object]]:
    """(kind, name, value) for each global and closure variable that a function uses."""
    for name in outline(function.__code__).globals:
        if name in function.__globals__:
            yield "global", name, function.__globals__[name]
    for name, value in closure(function).items():
        yield "closure variable", name, value


def iter_referenced_values(function: FunctionType) -> Iterator[object]:
    """Yield the values of a function's variables, and of the module attributes that it names."""
    names = outline(function.__code__).names
    values = [value for *_, value in variables(function)]
    values += [sys.modules[name] for name in imports_of(function) if name in sys.modules]
    visited_modules: set[int] = set()
    for value in values:
        yield value
        if issubclass(type(value), ModuleType) and id(value) not in visited_modules:
            visited_modules.add(id(value))
            values += [vars(value)[name] for name in names if name in vars(value)]


def imports_of(function: FunctionType) -> list[str]:
    """The modules that a function's own import statements may load."""
    package = function.__globals__.get("__package__") or ""
    statements = outline(function.__code__).imports
    return [name for statement in statements for name in imported_names(*statement, package)]


def closure(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found
