"""Ask HDFS which hosts hold each block of a file, so that splits follow the blocks."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.files.splitting import Region
from mr_dag.input.limits import MB
from mr_dag.storage.filesystems import REQUESTS, ahead, retried
from mr_dag.storage.fsspec_private import webhdfs_request
from mr_dag.storage.paths import File, Origin, Piece

#: Among more files than this, packing the small ones gains more than placing them.
MANY_FILES, SMALL_FILE = 200, 4 * MB


def locate(
    files: Sequence[File], filesystem: Callable[[Origin], Any], can_cut: Callable[[File], bool]
) -> list[Region]:
    """The regions of each file, in order. Only HDFS files have more than one."""
    filesystem = cache(filesystem)

    def ask(file: File) -> list[Region]:
        assert file.origin is not None
        return _regions(file, _blocks(filesystem(file.origin), file), can_cut(file))

    least = SMALL_FILE if len(files) > MANY_FILES else 1
    remote = (file for file in files if file.origin is not None)
    asked = [f for f in remote if f.name.lower().startswith("webhdfs://") and f.size >= least]
    known = dict(zip(asked, ahead(ask, asked, REQUESTS), strict=True))
    return [
        region
        for file in files
        for region in known.get(file) or [Region(Piece(file, 0, file.size), file.replica_hosts)]
    ]


def _blocks(fs: Any, file: File) -> list[dict[str, Any]]:
    def request() -> list[dict[str, Any]]:
        try:
            answer = webhdfs_request(fs, "GETFILEBLOCKLOCATIONS", "get", file.path).json()
        except ValueError:  # An older name node or a gateway does not know the operation.
            return []
        return sorted(answer["BlockLocations"]["BlockLocation"], key=lambda block: block["offset"])

    try:
        return retried(request, file.name)
    except OSError as error:
        raise InputError(f"Cannot find the blocks of {error}") from None


def _regions(file: File, blocks: list[dict[str, Any]], can_cut: bool) -> list[Region]:
    blocks = [block for block in blocks if block["offset"] < file.size]
    if not blocks:
        return []
    if not can_cut:
        bytes_on: Counter[str] = Counter()
        for block in blocks:
            bytes_on.update(dict.fromkeys(block["hosts"], block["length"]))
        best = bytes_on.most_common(len(blocks[0]["hosts"]))
        return [Region(Piece(file, 0, file.size), tuple(sorted(host for host, _ in best)))]
    # The edges cover the planned file, whatever has happened to it since it was listed.
    edges = [0, *(block["offset"] for block in blocks[1:]), file.size]
    return [
        Region(Piece(file, edges[n], edges[n + 1]), tuple(sorted(block["hosts"])))
        for n, block in enumerate(blocks)
    ]
