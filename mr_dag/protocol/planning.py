"""What the planner knows of a cluster, and the splits into which it cuts the input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True)
class Split:
    """The input of one map task."""

    #: Anything that pickles, and that tells the source what to read.
    data: Any
    size: int = 0
    #: The hosts on which reading it is cheapest.
    hosts: Sequence[str] = ()
    #: Names the split in errors and on the status page.
    label: str = ""
    #: Worker paths, which only ``hosts`` can serve, or Dask keys, which may move from them.
    worker_local: Sequence[str] = ()
    #: The id of the persisted job of which it is a part.
    persisted: str = ""
    #: With a cache: a digest of the input that it holds, if the source can tell.
    identity: str = ""
    #: With a cache: for how many of a plain run's splits it stands.
    share: float = 1.0


class WorkerLocalFile(NamedTuple):
    host: str
    path: str
    size: int
    mtime_ns: int
    digest: str = ""


class ClusterInfo(Protocol):
    """The cluster, as the planner sees it."""

    @property
    def slots(self) -> int:
        """How many attempts can run at once; at least 1."""

    def list_worker_files(self, pattern: str) -> list[WorkerLocalFile]:
        """The files that match ``pattern`` on each host's own disk."""

    def hosts_without(self, path: str) -> list[str]:
        """The hosts on which the local file ``path`` does not exist."""

    def file_versions(self, paths: list[str]) -> list[list[str]]:
        """For each host, the version of each of these local files."""

    def hold(self, collection: Any) -> list[Split]:
        """One split for each partition of a Dask collection or list of futures.

        Each has one ``worker_local`` name, for ``Reading.read_future``.
        """
