"""Pack a job's code for workers that have never seen it, and unpack it there.

A module that the user wrote and that a worker can import travels as source. The functions and
classes of any other user code (a script, a notebook, a DAG file) travel by value, with just the
globals they name. Installed packages and mr_dag itself never travel. With the code go the
values that the script changed in its modules, and the settings of its process.
"""

import importlib
import io
import os
import pickle
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

from mr_dag.errors import ClusterError, UserCodeError
from mr_dag.shipping import importer
from mr_dag.shipping.fingerprint import GraphDigest, is_plain_data
from mr_dag.shipping.pickler import BundlePickler, Definitions, ValuePickler
from mr_dag.shipping.state.module_changes import ModuleChanges, module_changes
from mr_dag.shipping.state.places import assign
from mr_dag.shipping.state.process_settings import ProcessSettings, TaskSettings
from mr_dag.shipping.state.random_streams import restored
from mr_dag.shipping.state.reachable import Reach
from mr_dag.shipping.withheld import monitor_type_calls

_PYTHON = bytes(sys.version_info[:2])
#: A bundle is the Python version, the pickles of the job, a header, and the header's offset.
_OFFSET = struct.Struct("<Q")
_NONCE = os.urandom(16)


def pack(
    obj: object,
    referenced: Iterable[object] = (),
    found: Definitions | None = None,
    imports: set[str] | None = None,
) -> bytes:
    """What ``write`` would write."""
    write(file := io.BytesIO(), obj, referenced, found, imports)
    return file.getvalue()


def write(
    file: IO[bytes],
    obj: object,
    referenced: Iterable[object] = (),
    found: Definitions | None = None,
    imports: set[str] | None = None,
) -> None:
    """Write ``obj`` with the user's code that it needs and what ``dumps`` put in ``referenced``.

    ``found`` is given the classes and modules of that code, and ``imports`` every module that
    the pickle names.
    """
    job = obj, list(referenced)
    reach, process, changes = _script_state(job)
    file.write(_PYTHON)
    pickler = BundlePickler(file)
    pickler.patches, pickler.sentinels = changes.patches, changes.sentinels
    discovery = reach.discovery
    for module in (*changes.modules, *sorted(discovery.plugin_modules)):
        pickler.shipment.add(module)
    for (module, name), value in discovery.bindings.items():
        pickler.add_binding(module, name, value)
    namespaces = [
        (pickler.share_namespace(namespace.members), namespace.get_state())
        for namespace in discovery.namespaces.values()
    ]
    _dump(pickler, changes.modules)
    # The changes come first, so that what the job takes from a module by name is the changed one.
    _dump(pickler, changes.values)
    _dump(pickler, (job, TaskSettings.here(reach.generators), namespaces, discovery.relations))
    while bindings := pickler.take_bindings():
        _dump(pickler, bindings)
    modules = pickler.shipment.modules
    if imports is not None:
        imports |= pickler.imports
    if found:
        found.classes = sorted(pickler.classes, key=lambda cls: (cls.__module__, cls.__qualname__))
        found.modules = sorted(modules)
    header = _this_process(), modules, pickler.source_texts(), process
    file.write(pickle.dumps(header, pickle.HIGHEST_PROTOCOL) + _OFFSET.pack(file.tell()))


def unpack(file: IO[bytes], folder: str | os.PathLike[str]) -> tuple[Any, TaskSettings]:
    """The packed object, and the settings of its tasks.

    Shipped modules are written under ``folder`` and become importable.
    """
    # Bytecode of another minor version does not fail to load: it crashes, or computes nonsense.
    if (python := file.read(len(_PYTHON))) != _PYTHON:
        raise ClusterError(
            f"the job was submitted from Python {python[0]}.{python[1]}, but this worker runs "
            f"Python {_PYTHON[0]}.{_PYTHON[1]}; use the same minor version on both"
        )
    file.seek(-_OFFSET.size, io.SEEK_END)
    end = file.seek(*_OFFSET.unpack(file.read()))
    origin, modules, source_texts, process = pickle.load(file)
    # The process that packed the job has its modules and settings already.
    is_remote = origin != _this_process()
    if is_remote:
        process.adopt()
        importer.install(modules, source_texts, Path(folder))
    file.seek(len(_PYTHON))
    unpickler = pickle.Unpickler(file)
    try:
        # These are imported first, in the order of the import that their values were compared with.
        for module in unpickler.load():
            importlib.import_module(module)
        changes = unpickler.load()
        if is_remote:
            assign(changes)
        (obj, _), settings, namespaces, relations = unpickler.load()
        for namespace, state in namespaces:
            state.restore(namespace)
        if is_remote:
            if any(state.withheld for _, state in namespaces):
                monitor_type_calls()
            relations.restore()
            while file.tell() < end:
                # By-value objects go in their empty modules, where import and pickle look.
                for module, name, value in unpickler.load():
                    setattr(importlib.import_module(module), name, value)
            importer.share_classes()
    except ModuleNotFoundError as error:
        raise ClusterError(
            f"the job's code needs the package {error.name!r}, which this worker does not have; "
            "install it there with pip, or with Dask's PipInstall plugin"
        ) from error
    return obj, settings


def local_settings(obj: object) -> TaskSettings:
    """What ``pack`` would send as the settings of the tasks, for a job that stays here."""
    return TaskSettings.here(Reach(obj).generators)


def draws_undone(obj: object) -> AbstractContextManager[None]:
    """On exit, restores the random generators that ``obj`` uses, whatever was packed or run."""
    return restored(Reach(obj).generators)


def fingerprint(obj: object, inputs: Sequence[object] = ()) -> str:
    """A digest that changes when ``obj`` or ``inputs`` do, or the code or settings behind them.

    Raises ``UserCodeError`` for whatever cannot be sent to workers.
    """
    # Inputs may be large, and plain data leads to no code.
    reach, process, changes = _script_state(
        (obj, [each for each in inputs if not is_plain_data([each])])
    )
    digest = GraphDigest(patches=changes.patches)
    digest.run((obj, inputs))
    digest.run((changes.fingerprinted, process.identity(), TaskSettings.here().identity()))
    for value in reach.discovery.list_fingerprint_values():
        digest.run(value)
    return digest.finish()


def _script_state(obj: object) -> tuple[Reach, ProcessSettings, ModuleChanges]:
    reach = Reach(obj)
    process = ProcessSettings.here(*reach.environment())
    return reach, process, module_changes(reach, process.variables)


def dumps(obj: object, referenced: set[object] | None = None) -> bytes:
    """One split or value, for ``pickle.loads`` in a process that has unpacked the bundle.

    The user's classes and functions that it refers to are added to ``referenced``, for ``pack``.
    """
    payload = io.BytesIO()
    _dump(ValuePickler(payload, referenced), obj)
    return payload.getvalue()


def _dump(pickler: ValuePickler, obj: object) -> None:
    try:
        pickler.dump(obj)
    except Exception as error:
        # Pickle does not say how it reached the object at fault. The slower walk does.
        GraphDigest(strict=True, patches=pickler.patches).run(obj)
        raise UserCodeError(f"cannot send the job to the workers: {error}") from error


def _this_process() -> tuple[bytes, int]:
    return _NONCE, os.getpid()
