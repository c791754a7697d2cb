"""Find the credentials in a job's paths and ``storage_options``, so that they can be masked."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

from mr_dag.protocol.rewriting import PathSet
from mr_dag.storage.paths import url_secrets

_SECRET_NAME = re.compile(
    r"key(?!word)|secret|token|pass|pwd|credential|connection_string|auth(?!or(?!i[sz]))|cookie",
    re.I,
)
_registered: ContextVar[tuple[str, ...]] = ContextVar("secrets", default=())


@contextmanager
def register_secrets(values: tuple[str, ...]) -> Iterator[None]:
    """Add ``values`` to the secrets of every job that starts in the block."""
    token = _registered.set((*_registered.get(), *values))
    try:
        yield
    finally:
        _registered.reset(token)


def get_registered_secrets() -> tuple[str, ...]:
    return _registered.get()


def in_options(value: Any, secret: bool = False) -> Iterator[str]:
    """All the text that stands, at any depth, under a name that suggests a secret."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from in_options(item, secret or bool(_SECRET_NAME.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from in_options(item, secret)
    elif isinstance(value, str):
        yield from [value] if secret else in_url(value)


def in_url(url: str) -> Iterator[str]:
    """Its login and its query, and the login's password alone."""
    for secret in url_secrets(url):
        yield secret
        if not secret.startswith("?"):
            password = secret.partition(":")[2]
            yield from (password, unquote(password))


def in_paths(paths: PathSet) -> Iterator[str]:
    yield from in_options(paths.storage_options)
    for path in paths.paths:
        yield from in_url(path)
