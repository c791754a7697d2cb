"""A prefix on S3: a part is a multipart upload to its final key, which the commit completes."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import msgspec

from mr_dag.errors import OutputError
from mr_dag.output.filesystems.base import Versioned, staging_path
from mr_dag.output.filesystems.generic import FsspecOutputFileSystem
from mr_dag.output.filesystems.s3_conditions import Conditions, error_code, probe
from mr_dag.output.folder.metadata import SKIPPED, Move, PendingCommit
from mr_dag.storage.filesystems import ARCHIVES, s3_get

#: S3 takes at most 10,000 pieces of an upload, all but the last of at least 5 MiB.
PIECE = 8 << 20
MAX_PIECES = 10_000
_LOST_RACE = ("PreconditionFailed", "NoSuchKey")
#: What this process has found out, by endpoint and bucket.
_CONDITIONS: dict[tuple[str, str], Conditions] = {}


class _Upload(msgspec.Struct, array_like=True):
    key: str
    id: str
    #: As ``CompleteMultipartUpload`` takes them.
    pieces: list[dict[str, Any]] = []


def _each[T, R](function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class S3OutputFileSystem(FsspecOutputFileSystem):
    """It calls S3 directly: s3fs caches listings, and takes ``[`` in a name for a pattern."""

    def __init__(self, fs: Any, path: str, location: str) -> None:
        super().__init__(fs, path, location)
        # The ARN of an access point stands for a bucket, and has a slash of its own.
        self._bucket, prefix, _ = fs.split_path(self._root)
        self._prefix = f"{prefix}/" if prefix else ""
        self._archives = fs.s3_additional_kwargs.get("StorageClass") in ARCHIVES
        #: For the files that jobs read back, such as the ledger and the manifest.
        self._readable = {"StorageClass": "STANDARD"} if self._archives else {}

    @property
    def _conditions(self) -> Conditions:
        server = self._fs.s3.meta.endpoint_url, self._bucket
        if server not in _CONDITIONS:
            request = partial(self._conditional, refusals=(*_LOST_RACE, "NotImplemented", "404"))
            _CONDITIONS[server] = probe(request, self.location)
        return _CONDITIONS[server]

    def swaps_to_nothing(self) -> bool:
        return self._conditions.deletes

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._fs.call_s3(method, Bucket=self._bucket, **self._fs.req_kw, **arguments)

    def _repeated(self, name: str, method: str, **arguments: Any) -> Any:
        """``_call``, for a request about ``name`` that is safe to try again."""
        return self._retried(name, lambda _: self._call(method, **arguments))

    def _get(self, path: str) -> Versioned:
        return Versioned(*s3_get(self._fs, Bucket=self._bucket, Key=path[len(self._bucket) + 1 :]))

    def write(self, name: str, data: bytes) -> None:
        self._repeated(name, "put_object", Key=self._prefix + name, Body=data, **self._readable)

    def swap(self, name: str, version: str | None, data: bytes | None) -> bool:
        conditions = self._conditions  # A server that honours none is refused before any write.
        condition = {"IfNoneMatch": "*"} if version is None else conditions.if_match(version)
        method = "delete_object" if data is None else "put_object"
        return self._conditional(name, method, data or b"", **condition) is not None

    def _conditional(
        self,
        name: str,
        method: str,
        data: bytes = b"",
        *,
        refusals: Collection[str] = _LOST_RACE,
        **condition: Any,
    ) -> dict[str, str] | None:
        """The answer to a put or a delete, or ``None`` if its condition is refused."""
        body = {"Body": data, **self._readable} if method == "put_object" else {}

        def change(_: str) -> dict[str, str] | None:
            try:
                return dict(self._call(method, Key=self._prefix + name, **body, **condition))
            except OSError as error:
                # A 409 says only that another request was under way, so it is tried again.
                if error_code(error) not in refusals:
                    raise
                return None

        return self._retried(name, change)

    def files(self, folder: str = "") -> Iterator[str]:
        page: dict[str, str] = {}
        while True:
            answer = self._repeated(folder, "list_objects_v2", Prefix=self._prefix + folder, **page)
            for entry in answer.get("Contents", ()):
                if not entry["Key"].endswith("/"):  # Consoles mark a folder with such a key.
                    yield entry["Key"].removeprefix(self._prefix)
            if not answer["IsTruncated"]:
                return
            page = {"ContinuationToken": answer["NextContinuationToken"]}

    def remove(self, names: Sequence[str]) -> None:
        for start in range(0, len(names), 1000):
            keys = [{"Key": self._prefix + name} for name in names[start : start + 1000]]
            answer = self._repeated("", "delete_objects", Delete={"Objects": keys, "Quiet": True})
            for error in answer.get("Errors", ()):
                raise OSError(f"cannot delete {error['Key']}: {error.get('Message')}")
        self._fs.invalidate_cache()

    def make_staging_dir(self, staging_dir: str) -> None:
        """S3 has no folders, and s3fs would make a bucket that is missing."""

    def stage(self, file: BinaryIO, staged: str, final: str) -> str:
        key = self._prefix + final
        stored_as = self._readable if final.startswith(SKIPPED) else {}
        upload = _Upload(
            key, self._call("create_multipart_upload", Key=key, **stored_as)["UploadId"]
        )
        # An upload that names an algorithm must be completed with its checksums, and no other may.
        checksum = f"Checksum{self._fs.s3_additional_kwargs.get('ChecksumAlgorithm', '').upper()}"
        size = os.fstat(file.fileno()).st_size
        piece = max(PIECE, -(-size // MAX_PIECES))

        def send(start: int) -> dict[str, Any]:
            number = start // piece + 1
            body = os.pread(file.fileno(), piece, start)
            answer = self._call(
                "upload_part", Key=key, UploadId=upload.id, PartNumber=number, Body=body
            )
            kept = {name: answer[name] for name in ("ETag", checksum) if name in answer}
            return {"PartNumber": number, **kept}

        try:
            # Before any data, so that ``drop_staging_dir`` can free a killed attempt's bytes.
            self.write(staged, msgspec.json.encode(upload))
            upload.pieces = _each(send, range(0, size or 1, piece), threads=4)
        except BaseException:
            self._abort(upload)
            raise
        return msgspec.json.encode(upload).decode()

    def _abort(self, upload: _Upload) -> None:
        with suppress(FileNotFoundError):
            self._call("abort_multipart_upload", Key=upload.key, UploadId=upload.id)

    def unstage(self, move: Move) -> None:
        if move.receipt:
            self._abort(msgspec.json.decode(move.receipt, type=_Upload))
            self.remove([move.staged])

    def drop_staging_dir(self, staging_dir: str, placed: Collection[str] = ()) -> None:
        def abort(name: str) -> None:
            if marker := self.read(name):
                self._abort(msgspec.json.decode(marker.data, type=_Upload))

        names = list(self.files(staging_path(staging_dir)))
        uploads = (name for name in names if name.endswith(".staged") and name not in placed)
        _each(abort, uploads, threads=16)
        self.remove(names)

    def place(self, commit: PendingCommit) -> None:
        def publish(move: Move) -> None:
            self._retried(move.final, lambda _: self._publish(move))

        def widen(move: Move, _: str) -> None:
            key = self._prefix + move.final
            version = self._call("head_object", Key=key)["ETag"]
            wider = self._conformed(move, move.final, commit)
            # A slow process must not bring back a deleted part, and not every server honours the
            # condition. From this look on, whoever deletes the part also aborts the upload.
            if self._call("head_object", Key=key)["ETag"] == version:
                self._publish(wider, version)

        if self._archives and any(move.narrow for move in commit.moves):
            raise OutputError(
                "its parts differ in their columns, and archived ones cannot be read to be "
                "rewritten. Give the sink its schema= or columns=, or another StorageClass"
            )
        _each(publish, commit.moves, threads=16)
        # An upload cannot be read until it is complete.
        for move in commit.moves:
            if move.narrow:
                # After a 409, S3 wants a new upload, and not the same one completed again.
                self._retried(move.final, partial(widen, move))
        self._fs.invalidate_cache()

    def _publish(self, move: Move, version: str | None = None) -> None:
        """Complete an upload; with ``version``, only in the place of that one."""
        condition = self._conditions.if_match(version) if version else {}
        upload = msgspec.json.decode(move.receipt, type=_Upload)
        try:
            self._call(
                "complete_multipart_upload",
                Key=upload.key,
                UploadId=upload.id,
                MultipartUpload={"Parts": upload.pieces},
                **condition,
            )
        except OSError as error:
            # Servers differ in their answer for an upload that is no longer pending.
            if error_code(error) != "PreconditionFailed" and self._is_pending(upload):
                raise
            # It may have been completed already. If the key is as it was before, it was not.
            if self._call("head_object", Key=upload.key)["ETag"] == version:
                raise

    def _is_pending(self, upload: _Upload) -> bool:
        try:
            self._call("list_parts", Key=upload.key, UploadId=upload.id, MaxParts=1)
        except FileNotFoundError:
            return False
        return True
