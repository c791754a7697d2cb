"""A worker's side of a job's spool: it downloads the code and splits, and uploads the results."""

import asyncio
import os
from typing import Any

from msgspec.structs import replace

from mr_dag.cluster.transport.messages import Open, RunAttempt
from mr_dag.cluster.transport.rpc import ask
from mr_dag.cluster.worker.scratch import whole_or_absent
from mr_dag.protocol.reports import Report, Success
from mr_dag.protocol.spool import INLINE_BYTES, Extent
from mr_dag.records import map_file


class JobSpool:
    def __init__(self, scheduler: Any, job: Open, scratch: str) -> None:
        self._scheduler = scheduler
        self._job = job
        self._folder = map_file.job_folder(scratch, job.job[0]) / str(job.job[1])
        self._downloading = asyncio.Lock()

    async def bundle(self) -> bytes | str:
        """The bundle if it is small, and else its file, from which each slot loads it."""
        extent = self._job.bundle
        if isinstance(extent, bytes):
            return extent
        path = f"{self._folder}/bundle-{extent.spool}"
        async with self._downloading:
            if not os.path.exists(path):
                with whole_or_absent(path) as file:
                    for chunk in extent.chunks():
                        await asyncio.to_thread(file.write, await self._read(chunk))
        return path

    async def with_split(self, run: RunAttempt) -> RunAttempt:
        if not isinstance(run.split, Extent):
            return run
        return replace(run, split=b"".join([await self._read(c) for c in run.split.chunks()]))

    async def without_result(self, report: Report) -> Report:
        name = self._job.results_spool
        if not (name and isinstance(report, Success) and len(report.result) > INLINE_BYTES):
            return report
        extent: Extent = await ask(self._scheduler, "reserve_spool", name, len(report.result))
        for chunk in extent.chunks():
            start = chunk.start - extent.start
            await ask(
                self._scheduler, "write_spool", chunk, report.result[start : start + chunk.size]
            )
        return replace(report, result=extent.as_result())

    async def _read(self, chunk: Extent) -> bytes:
        data: bytes = await ask(self._scheduler, "read_spool", chunk)
        return data
