"""Whether code that a function can reach may look at the function's variables.

A library can do that unseen, as pandas' ``query("x > @row.get('y')")``, NumPy's ``bmat`` and
DuckDB's ``sql`` do. So the user's own code and objects are searched, and any library that they
lead to counts as looking, unless it is known not to.
"""

import gc
import re
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from mr_dag.shipping.bytecode import closure, imports_of, outline, variables
from mr_dag.shipping.modules import is_installed

#: These reach a function's variables, or any library, with no instruction that names them.
_REFLECTION = frozenset(
    {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals", "getargvalues"}
    | {"_getframe", "currentframe", "get_referrers", "get_objects", "__closure__", "__builtins__"}
    | {"globals", "__globals__", "__import__", "to_pandas"}
)
#: These neither read their callers' variables, nor make objects of other libraries, as pickle does.
_HARMLESS = frozenset(
    {"abc", "array", "asyncio", "base64", "binascii", "bisect", "builtins", "bz2", "calendar"}
    | {"cmath", "codecs", "collections", "contextlib", "contextvars", "copy", "csv", "dataclasses"}
    | {"datetime", "decimal", "difflib", "email", "enum", "fnmatch", "fractions", "functools"}
    | {"genericpath", "gzip", "hashlib", "heapq", "hmac", "html", "io", "ipaddress", "itertools"}
    | {"json", "logging", "lzma", "math", "mr_dag", "numbers", "operator", "os", "pathlib", "posix"}
    | {"posixpath", "random", "re", "reprlib", "secrets", "shlex", "statistics", "string", "struct"}
    | {"textwrap", "thread", "threading", "time", "types", "typing", "unicodedata", "urllib"}
    | {"uuid", "warnings", "weakref", "zlib", "zoneinfo"}
)
_HEAP_TYPE = 1 << 9
_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})


def may_see_variables(function: object, body: FunctionType) -> bool:
    """``body`` is the Python function that a call of ``function`` runs."""
    search = _Search(body)
    pending, code = [function], body.__code__
    while pending:
        for value in pending:
            search.visit(value)
            if search.doubt:
                return True
        pending = search.next_values()
    # A data frame that another step's code stores later is not there to be found, but its query is.
    mention = re.compile(rf"@({'|'.join(code.co_varnames + code.co_cellvars)})\b")
    return any(map(mention.search, search.names))


class _Search:
    def __init__(self, body: FunctionType) -> None:
        self.doubt = False
        #: The names and strings in the code so far. A module is searched only for these.
        self.names: set[str] = set()
        self._body = body
        self._package = _module_of(body).partition(".")[0]
        self._modules: list[ModuleType] = []
        self._found: list[Any] = []
        self._seen: dict[int, object] = {}

    def next_values(self) -> list[Any]:
        found, self._found = self._found, []
        for module in self._modules:
            members = vars(module)
            found += map(members.get, members if "getattr" in self.names else self.names)
        fresh = {id(v): v for v in found if type(v) not in _ATOMS and id(v) not in self._seen}
        self._seen |= fresh
        return list(fresh.values())

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _CONTAINERS:
            self._found += gc.get_referents(value)
        elif kind is FunctionType:
            self._found += self._of_function(value)
        elif kind is BuiltinFunctionType:
            self.doubt |= value.__name__ in _REFLECTION or bool(
                value.__module__ and not _is_harmless(value.__module__)
            )
            self._found.append(value.__self__)
        elif issubclass(kind, ModuleType):
            if self._is_users(value.__name__):
                self._modules.append(value)
        elif issubclass(kind, type):
            # A class that ``exec`` has made may claim to be built in.
            made = value.__module__ == "builtins" and value.__flags__ & _HEAP_TYPE
            if made or self._is_users(value.__module__):
                self._found += [kind, *value.__bases__, *vars(value).values()]
        elif kind.__module__ != "logging":  # A logger leads to every handler of the process.
            self._found += [kind, *gc.get_referents(value)]

    def _of_function(self, function: FunctionType) -> Iterator[object]:
        if function is not self._body and not self._is_users(_module_of(function)):
            yield from closure(function).values()  # It may be a decorator's wrapper.
            return
        code = outline(function.__code__)
        self.names.update(code.names, code.strings)
        self.doubt |= not _REFLECTION.isdisjoint(code.names + code.strings)
        self.doubt |= not all(map(_is_harmless, imports_of(function)))
        yield from (value for _, _, value in variables(function))
        yield from (function.__defaults__, function.__kwdefaults__, vars(function))

    def _is_users(self, name: str) -> bool:
        """Whether a module's code is to be searched. A library that is not harmless is a doubt."""
        if _is_harmless(name):
            return False
        package = name.partition(".")[0]
        if package in ("__main__", self._package) or name not in sys.modules:
            return True
        file = vars(sys.modules[name]).get("__file__")
        is_library = package in sys.stdlib_module_names or not file or is_installed(file)
        self.doubt |= is_library
        return not is_library


def _module_of(function: FunctionType) -> str:
    """Where its code is from. A decorator may have changed its ``__module__``."""
    return str(function.__globals__.get("__name__"))


def _is_harmless(module: str) -> bool:
    return module.partition(".")[0].lstrip("_") in _HARMLESS
