"""The one-pass iterator that a reducer or combiner gets."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from mr_dag.errors import UserCodeError

#: The iterator that user code took last, for the progress meter to look at.
latest: list[Iterator[Any]] = [iter(())]


class Values(Struct, eq=False):
    """Hands a ``for`` loop the plain iterator, which is fast, and refuses a second loop.

    One is made for each key, and a ``Struct`` is made without a call of Python.
    """

    _iterator: Iterator[Any]
    _begun: bool = False

    def __iter__(self) -> Iterator[Any]:
        if self._begun:
            raise UserCodeError(
                "values can be read only once, since they may be larger than memory. Start with "
                "values = list(values) to read them again, or values = iter(values) to read on"
            )
        self._begun = True
        latest[0] = iterator = self._iterator
        return iterator

    def __next__(self) -> Any:
        latest[0] = iterator = self._iterator
        return next(iterator)
