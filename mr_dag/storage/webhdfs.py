"""fsspec's WebHDFS client, made to report the failures that it passes over."""

from functools import partial
from typing import Any

from fsspec.implementations.webhdfs import WebHDFS

from mr_dag.storage.fsspec_private import webhdfs_request

#: Seconds for which a server may say nothing. fsspec would wait for ever.
TIMEOUT = 60.0


def _check_read(response: Any, **_: object) -> None:
    """fsspec takes a data node's error page for the content of the file."""
    if "op=OPEN" in response.url:
        response.raise_for_status()


class StrictWebHDFS(WebHDFS):  # type: ignore[misc]
    def _connect(self) -> None:
        super()._connect()
        self.session.request = partial(self.session.request, timeout=TIMEOUT)
        self.session.hooks["response"].append(_check_read)

    def mv(self, path1: str, path2: str, **_: object) -> None:
        """Replace ``path2`` at once. A plain ``RENAME`` answers "false", which fsspec ignores."""
        answer = webhdfs_request(
            self, "RENAME", "put", path1, destination=path2, renameoptions="OVERWRITE"
        )
        # An HttpFS gateway knows only the plain one.
        if answer.content and not answer.json()["boolean"]:
            self.info(path1)
            raise FileExistsError(path2)

    def rmdir(self, path: str) -> None:
        self.rm(path)
