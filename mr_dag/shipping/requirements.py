"""The installed packages that a job is certain to import on a worker.

An import that may never run, such as one under ``if`` or ``try``, is left out: it must not get a
job refused.
"""

import dis
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType

from mr_dag.shipping.bytecode import is_bytecode_known
from mr_dag.shipping.modules import Shipment


def required(modules: Iterable[str], steps: Iterable[object]) -> tuple[str, ...]:
    """Top-level names, for a job whose pickle names ``modules`` and which calls ``steps``."""
    shipment, found = Shipment(), set()
    pending = list({*modules, *(name for step in steps for name in _leading_imports(step))})
    for name in pending:
        if shipment.travel(name) == "installed":
            found.add(name.partition(".")[0])
        elif shipment.travel(name) == "source":
            pending += set(shipment.certain_imports(name)).difference(pending)
    # ``from helpers import name`` also lists ``helpers.name``, which is no module.
    names = (name for name in found if shipment.travel(name) == "installed" and _is_package(name))
    return tuple(sorted(names))


def _leading_imports(function: object) -> Iterator[str]:
    """What a function imports before its first branch or ``try``."""
    if not isinstance(function, FunctionType) or not is_bytecode_known():
        return
    code = dis.Bytecode(function)
    # A handler with ``lasti`` only cleans up, as the one around a generator's body does.
    guarded = [range(e.start, e.end) for e in code.exception_entries if e.depth or not e.lasti]  # type: ignore[attr-defined]
    level = members = None
    for step in code:
        if step.opcode in dis.hasjump or any(step.offset in span for span in guarded):
            return
        if step.opname == "IMPORT_NAME" and level == 0:
            yield step.argval
        if step.opname != "EXTENDED_ARG":
            level, members = members, step.argval


def _is_package(name: str) -> bool:
    if name in sys.stdlib_module_names or name == "mr_dag":
        return False
    # A library may make up a module as it is imported. A worker finds no file for that.
    module = sys.modules.get(name)
    return module is None or hasattr(module, "__file__") or hasattr(module, "__path__")
