"""A folder in Azure Blob Storage, where a move is a copy that may finish after it is answered."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from mr_dag.errors import OutputError
from mr_dag.output.filesystems.base import Versioned
from mr_dag.output.filesystems.generic import FsspecOutputFileSystem

#: Seconds that one try waits for a copy, and between two looks at it.
COPY_WAIT, POLL = 900.0, 0.2
_LOST_RACE = ("ConditionNotMet", "BlobAlreadyExists", "BlobNotFound")


class AzureOutputFileSystem(FsspecOutputFileSystem):
    """It swaps by ETag with Azure's own client, since adlfs hides the ETag of what it reads."""

    def _with_blob[T](self, path: str, action: Callable[[Any], Awaitable[T]]) -> T:
        from fsspec.asyn import sync

        async def run() -> T:
            container, _, name = path.partition("/")
            async with self._fs.service_client.get_blob_client(container, name) as blob:
                return await action(blob)

        result: T = sync(self._fs.loop, run)
        return result

    def _make_parent(self, name: str) -> None:
        """adlfs would make a container that is missing, and a blob needs no folder."""

    def _get(self, path: str) -> Versioned:
        async def download(blob: Any) -> Versioned:
            stream = await blob.download_blob()
            return Versioned(await stream.readall(), stream.properties.etag)

        return self._with_blob(path, download)

    def swap(self, name: str, version: str | None, data: bytes | None) -> bool:
        from azure.core import MatchConditions
        from azure.core.exceptions import HttpResponseError

        condition = {"etag": version, "match_condition": MatchConditions.IfNotModified}

        async def change(blob: Any) -> bool:
            try:
                if data is None:
                    await blob.delete_blob(**condition)
                elif version is None:
                    await blob.upload_blob(data, overwrite=False)
                else:
                    await blob.upload_blob(data, overwrite=True, **condition)
            except HttpResponseError as error:
                if getattr(error, "error_code", None) not in _LOST_RACE:
                    raise
                return False
            return True

        return self._retried(name, lambda path: self._with_blob(path, change))

    def _move(self, source: str, target: str) -> None:
        """adlfs's ``mv`` deletes the source at once, which makes a pending copy fail."""
        # An earlier try or another process may have begun the copy, and a second would empty it.
        if not self._is_copied(source, target):
            failure: Exception = OSError(f"the copy to {target} has failed")
            try:
                self._fs.cp_file(source, target)
            except FileNotFoundError:
                failure = OutputError(f"a staged file is gone ({source})")
            if not self._is_copied(source, target):
                raise failure
        self._fs.rm_file(source)

    def _is_copied(self, source: str, target: str) -> bool:
        """Wait until no copy to ``target`` is pending, and say whether this job's succeeded."""
        deadline = time.monotonic() + COPY_WAIT
        while (copy := self._with_blob(target, _last_copy)) and copy.status == "pending":
            if time.monotonic() > deadline:
                raise TimeoutError(f"the copy to {target} is pending after {COPY_WAIT:.0f} s")
            time.sleep(POLL)
        staging_dir = source.split("/")[-2]
        return bool(copy and copy.status == "success" and staging_dir in copy.source)


async def _last_copy(blob: Any) -> Any:
    return (await blob.get_blob_properties()).copy if await blob.exists() else None
