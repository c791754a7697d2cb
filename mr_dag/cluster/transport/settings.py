"""The Dask settings under ``mr_dag``."""

import socket
from dataclasses import dataclass
from typing import Any, get_args

import dask.config
from dask.utils import parse_timedelta

from mr_dag.cluster.transport.messages import Codec
from mr_dag.errors import ClusterError


@dataclass(frozen=True)
class Settings:
    host: str
    rack: str
    scratch: str | None
    #: ``None`` chooses by the speed of each link.
    compression: Codec | None
    heartbeat_deadline: float
    restart_wait: float
    retire_wait: float
    fetch_timeout: float
    abandoned_after: float


def read() -> Settings:
    compression = _get("compression", "auto")
    if compression not in ("auto", None, *get_args(Codec)):
        raise ClusterError(
            f"The setting mr_dag.compression is {compression!r}. Use auto, none, lz4 or zstd."
        )
    scratch = _get("scratch", None)
    return Settings(
        host=str(_get("host", None) or socket.gethostname()),
        rack=str(_get("rack", "")),
        scratch=str(scratch) if scratch else None,
        # Dask reads the word "none" in an environment variable as None.
        compression=None if compression == "auto" else compression or "none",
        heartbeat_deadline=parse_timedelta(_get("heartbeat-deadline", "15s")),
        restart_wait=parse_timedelta(_get("restart-wait", "10s")),
        retire_wait=parse_timedelta(_get("retire-wait", "25s")),
        fetch_timeout=parse_timedelta(_get("fetch-timeout", "60s")),
        abandoned_after=parse_timedelta(_get("abandoned-after", "6h")),
    )


def _get(name: str, default: object) -> Any:
    return dask.config.get(f"mr_dag.{name}", default)
