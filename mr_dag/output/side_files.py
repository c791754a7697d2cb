"""What a commit remembers of its job's side files, to tell later whether they have changed.

A table or manifest keeps one such summary for each job id, so it is small: a digest of all the
versions, and the compressed paths.
"""

import base64
import os
import zlib
from collections.abc import Iterable, Mapping
from hashlib import sha256

from mr_dag.protocol.planning import ClusterInfo
from mr_dag.storage.file_versions import agreed_versions, versions_of

#: Far more than the paths of any job take. A damaged summary must not fill the memory.
_MOST_BYTES = 64 << 20


def summarize(versions: Mapping[str, str]) -> str:
    """Empty for a job with no side files."""
    if not versions:
        return ""
    paths = sorted(versions)
    packed = zlib.compress(b"\0".join(map(os.fsencode, paths)))
    return f"{_digest(versions[path] for path in paths)}:{base64.b64encode(packed).decode()}"


def unchanged(summary: str, cluster: ClusterInfo) -> bool:
    """Whether the cluster has the versions that were summarized. A damaged summary has not."""
    if not summary:
        return True
    digest, _, packed = summary.partition(":")
    try:
        joined = zlib.decompressobj().decompress(base64.b64decode(packed), _MOST_BYTES)
    except ValueError, zlib.error:
        return False
    paths = os.fsdecode(joined).split("\0")
    # An adaptive cluster may have no worker yet.
    hosts = cluster.file_versions(paths) or [versions_of(paths)]
    return _digest(agreed_versions(hosts)) == digest


def _digest(versions: Iterable[str]) -> str:
    return sha256("\0".join(versions).encode()).hexdigest()[:32]
