"""Remote calls over Dask's connections, which brings the cluster's TLS with them."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from distributed.protocol.compression import decompress
from distributed.protocol.serialize import (
    Serialize,
    Serialized,
    merge_and_deserialize,
    to_serialize,
)

from mr_dag.cluster.transport import serialization
from mr_dag.cluster.transport.messages import NAME, Request, RpcError
from mr_dag.errors import ClusterError

_SMALL_BYTES = 1 << 16


class NotInstalled(ClusterError):
    """The peer has no plugin of this version, so the call has had no effect."""


async def ask(peer: Any, method: str, *arguments: object, name: str = NAME) -> Any:
    """Call a method behind a Dask ``rpc``. Raises ``ClusterError`` or ``OSError``."""
    reply = await getattr(peer, name)(
        request=_wrap(serialization.encode(Request(method, arguments)))
    )
    if reply is None:  # Dask's answer when it has no such handler.
        raise NotInstalled(f"mr_dag is not running at {peer.address}.")
    answer = _unwrap(reply) if reply else None
    if isinstance(answer, RpcError):
        raise ClusterError(answer.reason)
    return answer


def handler(handlers: object) -> Callable[[Any], Awaitable[Any]]:
    """A Dask handler that answers requests with the methods of ``handlers``."""

    async def mr_dag(request: Any) -> Any:
        asked = _unwrap(request)
        try:
            answer = getattr(handlers, asked.method)(*asked.arguments)
            if inspect.isawaitable(answer):
                answer = await answer
        except ClusterError as error:
            answer = RpcError(str(error))
        if answer is None:
            return False
        data = serialization.encode(answer)
        # Dask logs no reply, and its own frames cost more than a copy of a few bytes.
        return data if len(data) < _SMALL_BYTES else _wrap(data)

    return mr_dag


def set_handler(server: Any, operation: str, function: Callable[..., Any] | None) -> None:
    """Add or replace a handler of a Dask scheduler or worker, or remove it with ``None``."""
    if function is None:
        del server.handlers[operation]
    else:
        server.handlers[operation] = function
    # Since Dask 2027.1, a server caches the handler of each operation that it has served.
    getattr(server, "_get_handler_cache", {}).pop(operation, None)


def _wrap(data: bytes) -> Any:
    # Dask's debug log prints every message. Bytes would show a job's secrets there; a memoryview
    # shows only its address.
    return to_serialize(memoryview(data))


def _unwrap(wrapped: Any) -> Any:
    # A scheduler's connections leave this step to the handler.
    if isinstance(wrapped, Serialize):
        wrapped = wrapped.data
    elif isinstance(wrapped, Serialized):
        wrapped = merge_and_deserialize(wrapped.header, decompress(wrapped.header, wrapped.frames))
    return serialization.decode(wrapped)
