"""How messages become bytes, between any two processes of a cluster.

They are pickles, which keep lone surrogates and integers of any size. Loading one builds nothing
but this package's plain structs, so no user code runs in the scheduler or in a worker.
"""

import functools
import importlib
import io
import pickle
import socket
import struct
import threading
from typing import Any

from msgspec import Struct

#: On a slot's pipe, each message follows its length.
LENGTH = struct.Struct("<Q")


@functools.cache
def _struct(module: str, name: str) -> type:
    package, _, inside = module.partition(".")
    # The two ends run one version, but may have imported it under different names.
    if package.startswith("mr_dag") and inside:
        found = getattr(importlib.import_module(f"{__name__.partition('.')[0]}.{inside}"), name)
        if isinstance(found, type) and issubclass(found, Struct | tuple):
            return found
    raise pickle.UnpicklingError(f"a message cannot hold a {module}.{name}")


class _StructsOnly(pickle.Unpickler):
    find_class = staticmethod(_struct)


def encode(message: object) -> bytes:
    return pickle.dumps(message, 5)


def decode(data: bytes | memoryview) -> Any:
    return _StructsOnly(io.BytesIO(data)).load()


class MessagePipe:
    """A slot's blocking end of the pipe to its worker. Any thread may send."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._reader = self._socket.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        data = encode(message)
        with self._sending:
            self._socket.sendall(LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        """The next message. Raises ``EOFError`` once the worker has gone."""
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        return decode(self._read(length))

    def _read(self, length: int) -> bytes:
        data = self._reader.read(length)
        if len(data) < length:
            raise EOFError
        return data
