"""Put this process's version of mr_dag on a running cluster at first use."""

import functools
import io
import pickle
import weakref
import zipfile
from pathlib import Path
from typing import Any

from distributed import Client

import mr_dag
from mr_dag.cluster.client import bootstrap
from mr_dag.cluster.client.dask_private import scheduler_identity
from mr_dag.errors import ClusterError

_SOURCE = Path(bootstrap.__file__).read_text(encoding="utf-8")
#: For each client, its scheduler's id and the name that this version has there.
_names: weakref.WeakKeyDictionary[Client, tuple[str, str]] = weakref.WeakKeyDictionary()


class _Remote:
    """Unpickles as the value of an expression in the bootstrap module.

    A function pickled by value is bytecode, which would crash a Python of another version.
    """

    def __init__(self, expression: str, **names: object) -> None:
        self._expression = expression
        self._names = names

    def __reduce__(self) -> tuple[Any, ...]:
        names = {"__name__": "mr_dag_bootstrap", "source": _SOURCE, **self._names}
        return eval, (f"exec(source, globals()) or {self._expression}", names)


async def ensure(client: Client, again: bool = False) -> str:
    """The name of this version on the cluster. Runs on the client's event loop.

    ``again`` is for a version that the scheduler has removed since it was last asked.
    """
    scheduler = client.scheduler
    assert scheduler is not None
    identity = scheduler_identity(client).get("id", "")
    known_identity, name = _names.get(client, (None, ""))
    if known_identity == identity and not again:
        return name
    digest = bootstrap.digest_of(_files())
    while not (name := await _run(client, "installed_name", digest)):
        package = digest, _zipped()
        workers = {
            each: pickle.dumps(_Remote("Starter(name, package)", name=each, package=package))
            for each in (bootstrap.NAME, f"{bootstrap.NAME}_{digest}")
        }
        if reason := await _run(client, "install", package, workers):
            raise ClusterError(f"The scheduler at {scheduler.address} cannot run mr_dag: {reason}")
    _names[client] = identity, name
    return str(name)


async def stop_when_idle(client: Client, seconds: float) -> None:
    await _run(client, "stop_when_idle", seconds)


async def _run(client: Client, function: str, *arguments: object) -> Any:
    # On the client's own loop, its methods return coroutines.
    return await client.run_on_scheduler(_Remote(function), *arguments)


@functools.cache
def _files() -> dict[str, bytes]:
    # Read once, so that an upgrade under a running process does not part it from its cluster.
    return bootstrap.read_package(Path(mr_dag.__file__).parent)


def _zipped() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in _files().items():
            zipped.writestr(name, content)
    return archive.getvalue()
