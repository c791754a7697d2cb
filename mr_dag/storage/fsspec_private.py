"""Every call to a private method of fsspec. ``StrictWebHDFS`` also overrides one."""

from typing import Any


def path_in(fs: Any, url: str) -> str:
    """What a file system calls the file at ``url``."""
    return str(fs._strip_protocol(url))


def options_in(fs: Any, url: str) -> dict[str, Any]:
    """The storage options, such as the host, that a file system or its class takes from ``url``."""
    return dict(fs._get_kwargs_from_urls(url))


def webhdfs_request(fs: Any, operation: str, method: str, path: str, **parameters: str) -> Any:
    """The HTTP response to a WebHDFS operation for which fsspec has no method."""
    return fs._call(operation, method, path, **parameters)
