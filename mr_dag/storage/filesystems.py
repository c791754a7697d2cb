"""Connect to an fsspec file system, and make requests that are tried again or run ahead."""

import inspect
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from mr_dag.errors import Error
from mr_dag.storage.aws_role import with_session
from mr_dag.storage.paths import get_protocols, redacted

#: Seconds before each further try.
PAUSES = (0.1, 0.5, 2.0)
#: How many small requests run at once.
REQUESTS = 16
#: The file systems that keep local copies of another's files.
CACHES = ("simplecache", "filecache", "blockcache", "cached")
_INNER_CACHE = re.compile(rf"::(?:{'|'.join(CACHES)})(?:://)?(?=::(https?://)?)")
#: The storage classes of S3 whose objects cannot be read until they are restored.
ARCHIVES = ("GLACIER", "DEEP_ARCHIVE")
#: Answers that callers act on, and that another try would not change.
_FINAL = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)


def connect(url: str, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """The file system and the path of ``url``. fsspec's caches are bypassed: they can be stale."""
    import fsspec

    options = dict(with_session(storage_options or {}))
    # An archive needs a seekable file, which a web server may not provide. It gets a new copy.
    url = _INNER_CACHE.sub(lambda match: "::simplecache" if match[1] else "", url)
    options = {name: value for name, value in options.items() if name not in CACHES}
    protocols = get_protocols(url)
    options |= {name: {"skip_instance_cache": True} for name in CACHES if name in protocols}
    # ``retried`` does the retries. Those of fsspec 2027.1 would multiply them, and log signed URLs.
    if protocols[-1] in ("http", "https") and len(protocols) > 1:
        if "retries" in inspect.signature(fsspec.get_filesystem_class("http")).parameters:
            options[protocols[-1]] = {"retries": 0, **options.get(protocols[-1], {})}
        # Opening an archive makes requests, whose errors quote the URL.
        archive_url = redacted(url.rpartition("::")[2])
        fs, path = retried(lambda: fsspec.url_to_fs(url, **options), archive_url)
    else:
        fs, path = fsspec.url_to_fs(url, **options)
    while speaks(fs, *CACHES):
        fs = fs.fs
    if speaks(fs, "http"):
        fs.retries = fs.storage_options.get("retries", 0)
    elif speaks(fs, "webhdfs"):
        from mr_dag.storage.webhdfs import StrictWebHDFS

        fs = StrictWebHDFS(*fs.storage_args, **fs.storage_options)
    return fs, path


def speaks(fs: Any, *schemes: str) -> bool:
    protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    return not set(schemes).isdisjoint(protocols)


def concurrency(*filesystems: Any, most: int = REQUESTS) -> int:
    """The ``depth`` for ``ahead``: ``most`` if all of these take threads, and otherwise 0."""
    # Others, such as tar and FTP, have one file or connection, where threads mix their bytes.
    take_threads = all(type(fs).async_impl or speaks(fs, "webhdfs", "hdfs") for fs in filesystems)
    return most if filesystems and take_threads else 0


def retried[T](action: Callable[[], T], name: str) -> T:
    """Raises ``OSError`` whatever the client library raises, with no URL's secrets in it."""
    tries = 0
    while True:
        try:
            return action()
        except Error, MemoryError:
            raise
        except Exception as error:
            # fsspec's HTTP client reports every failed look-up as a missing file.
            hidden = isinstance(error, FileNotFoundError) and name.startswith(("http:", "https:"))
            cause = (error.__cause__ or error) if hidden else error
            kind = _kind(cause)
            # Denied access gets one more try, in case a token was being renewed.
            pauses = () if kind in _FINAL else PAUSES[:1] if kind is PermissionError else PAUSES
            if tries >= len(pauses):
                raise kind(redacted(f"{name}: {type(cause).__name__}: {cause}")) from None
        time.sleep(pauses[tries])
        tries += 1


def _kind(error: BaseException) -> type[OSError]:
    """The built-in error for one of aiohttp, requests, Azure's client or gcsfs."""
    response = getattr(error, "response", None)
    status = getattr(error, "status", None) or getattr(response, "status_code", None)
    status = status or getattr(error, "code", None)
    if status == 404:
        return FileNotFoundError
    if status in (401, 403) or str(error).startswith("Forbidden: "):
        return PermissionError
    return next((kind for kind in (*_FINAL, PermissionError) if isinstance(error, kind)), OSError)


def s3_get(fs: Any, **request: str) -> tuple[bytes, str]:
    """The body and the ETag of one ``GetObject``, since s3fs's own reads hide the ETag."""
    from fsspec.asyn import sync

    answer = fs.call_s3("get_object", **request, **fs.req_kw)
    try:
        return sync(fs.loop, answer["Body"].read), answer["ETag"]
    finally:
        fs.loop.call_soon_threadsafe(answer["Body"].close)


def ahead[T, U](action: Callable[[T], U], items: Iterable[T], depth: int) -> Iterator[U]:
    """``map(action, items)``, with up to ``depth`` calls running before they are asked for."""
    if not depth:
        yield from map(action, items)
        return
    pool = ThreadPoolExecutor(depth, "mr_dag-read")
    try:
        yield from pool.map(action, items, buffersize=depth)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Folders(NamedTuple):
    """The folders in and above ``top``, where an ``fs`` of ``None`` is the local file system."""

    fs: Any
    top: str

    def ask[T](
        self, question: Callable[[Any, str], T], folders: Iterable[str]
    ) -> Iterator[T | None]:
        """``question(fs, folder)`` for each, or ``None`` for a remote one denied above ``top``."""

        # The ARN of an access point has a slash, and what comes before that is no folder.
        bucket = self.fs.split_path(self.top)[0] if self.fs and speaks(self.fs, "s3") else ""

        def answer(folder: str) -> T | None:
            if bucket.startswith(f"{folder}/"):
                return None
            try:
                return question(self.fs, folder)
            except PermissionError:
                # An object store often grants access to one prefix, and not to those above it.
                if self.fs and len(folder) < len(self.top):
                    return None
                raise

        return ahead(answer, folders, concurrency(self.fs) if self.fs else 0)
