"""Dask's collections as a job's input, and a job's output as a bag."""

import asyncio
import contextlib
import os
import pkgutil
import uuid
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from dask.base import is_dask_collection
from dask.core import flatten
from dask.task_spec import DataNode
from distributed import Client, Future, get_worker
from msgspec import msgpack

from mr_dag.cluster.client.dask_private import scheduler_identity
from mr_dag.cluster.transport.messages import NAME
from mr_dag.cluster.worker import download
from mr_dag.errors import ClusterError, InputError
from mr_dag.protocol import dask_keys
from mr_dag.protocol.planning import Split
from mr_dag.protocol.reports import MapOutput
from mr_dag.records import map_file

if TYPE_CHECKING:
    from dask.bag import Bag

Places = list[tuple[int, list[str]]]
#: Waits for futures. Their own methods would wait for ever on a frozen scheduler.
Finish = Callable[[Sequence[Future[Any]]], None]


def compute(client: Client, collection: Any, finish: Finish) -> list[Future[Any]]:
    """A finished future for each partition, in order."""
    if not isinstance(collection, Future) and not is_dask_collection(collection):
        parts = list(collection)
    elif hasattr(collection, "to_delayed"):
        parts = list(flatten([collection.to_delayed()]))
    else:
        parts = [collection]
    for part in parts:
        if not isinstance(part, Future) and not is_dask_collection(part):
            raise InputError(
                "from_dask takes a bag, a dataframe or a list of futures, "
                f"and was given a {type(part).__name__}. For plain values, use from_items."
            )
        if isinstance(part, Future) and not _same_cluster(part.client, client):
            raise InputError(f"The future {part.key} belongs to another cluster than the job.")
    lazy = [part for part in parts if not isinstance(part, Future)]
    computed = iter(client.compute(lazy) if lazy else [])
    futures = [part if isinstance(part, Future) else next(computed) for part in parts]
    finish(futures)
    for future in futures:
        try:
            error = future.exception()
        except (Exception, asyncio.CancelledError) as cancelled:
            error = cancelled
        if error is not None:
            raise InputError(f"Dask could not compute {future.key}: {error!r}") from error
    return futures


def splits(futures: Sequence[Future[Any]], locate: Callable[[list[str]], Places]) -> list[Split]:
    names = [dask_keys.name_of(future.key) for future in futures]
    return [
        Split(name, size, tuple(hosts), str(future.key), (name,))
        for future, name, (size, hosts) in zip(futures, names, locate(names), strict=True)
    ]


def to_bag(
    client: Client,
    package: str,
    outputs: Sequence[tuple[MapOutput, list[str]]],
    gather: bool,
    finish: Finish,
) -> Bag:
    """``gather`` makes a bag that needs no client, for a cluster in the user's own process.

    ``package`` is the name of this version of mr_dag on the cluster.
    """
    from dask.bag import Bag

    name = f"{NAME}-{uuid.uuid4().hex}"
    futures = [
        # Loosely pinned, so that after a worker's death the task fails instead of waiting for it.
        client.submit(
            _Load(package),
            msgpack.encode(output),
            key=(name, index),
            workers=workers or None,
            allow_other_workers=bool(workers),
        )
        for index, (output, workers) in enumerate(outputs)
    ]
    finish(futures)
    for future in futures:
        if (error := future.exception()) is not None:
            raise ClusterError(f"The job's output could not be loaded: {error}") from error
    parts = (client.gather(futures) if gather else futures) or [[]]
    # Dask would take a bare list's tuples for tasks and keys.
    graph: dict[Any, Any] = {
        (name, index): part if isinstance(part, Future) else DataNode((name, index), part)
        for index, part in enumerate(parts)
    }
    return Bag(graph, name, len(parts))


class _Load:
    """Unpickles as ``load`` of the right version."""

    def __init__(self, package: str) -> None:
        self._name = f"{package}.{__name__.partition('.')[2]}:load"

    async def __call__(self, packed: bytes) -> list[Any]:
        return await load(packed)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


async def load(packed: bytes) -> list[Any]:
    """One partition of a bag. It runs on a worker, as a Dask task."""
    from mr_dag.operators import materialize

    plugin: Any = get_worker().plugins[NAME]
    output = msgpack.decode(packed, type=MapOutput)
    file = map_file.path(plugin.scratch.folder, output.attempt)
    if output.scratch_id == plugin.scratch.id:
        return await asyncio.to_thread(materialize.load, file)
    file += f".{uuid.uuid4().hex}"
    await download.copy(plugin.peers, output, file)
    try:
        return await asyncio.to_thread(materialize.load, file)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(file)


def _same_cluster(one: Client | None, other: Client) -> bool:
    return one is other or (
        one is not None and scheduler_identity(one).get("id") == scheduler_identity(other).get("id")
    )
