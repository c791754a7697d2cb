"""The status page and the gauges, on the Dask scheduler's HTTP server."""

import asyncio
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlencode

from tornado import web

from mr_dag.protocol.status import JobStatus
from mr_dag.status import page

Jobs = Callable[[], list[JobStatus]]
#: A job's id, and the epoch of an earlier run of it or else ``None``.
Run = tuple[str, int | None]
Status = Callable[[str, int | None], JobStatus | None]

#: A page is reused for this many times what it took to draw, so that any number of viewers
#: take about a tenth of the scheduler's time at most.
REUSE = 10


def job_path(job_id: str) -> str:
    """Where a job's page is. In the query, an id may hold dots and slashes."""
    return "/mapreduce?" + urlencode({"job": job_id})


def install(scheduler: Any, jobs: Jobs, status: Status) -> None:
    """Serve the jobs at ``/mapreduce`` and ``/metrics``, in place of any installed before."""
    application = scheduler.http_application
    if "mr_dag" not in application.settings:
        # Any prefix, since the scheduler does not keep its ``--dashboard-prefix``.
        application.add_handlers(".*", [(r".*/mapreduce/?", _Handler)])
        _link_from_dashboard(scheduler)
    pages = application.settings["mr_dag"] = Pages(jobs, status)
    if find_spec("prometheus_client"):
        from mr_dag.status import prometheus

        prometheus.follow(pages.jobs)


def _link_from_dashboard(scheduler: Any) -> None:
    """Dask has no hook for its navigation bar, which it draws from this list at each request."""
    if dashboard := sys.modules.get("distributed.dashboard.scheduler"):
        dashboard.template_variables(scheduler)["pages"].append("mapreduce")


class Pages:
    """Takes a status on the event loop, where the master lives, and draws it in a thread."""

    def __init__(self, jobs: Jobs, status: Status) -> None:
        self._jobs = jobs
        self._status = status
        self._recent: dict[Run | None, asyncio.Task[tuple[int, bytes]]] = {}

    def jobs(self) -> list[JobStatus]:
        return self._jobs()

    async def get(self, job_id: str | None, epoch: int | None = None) -> tuple[int, bytes]:
        """The HTTP status and body for a job, or for the index."""
        run = None if job_id is None else (job_id, epoch)
        if run not in self._recent:
            self._recent[run] = asyncio.create_task(self._draw_and_keep(run))
        return await self._recent[run]

    async def _draw_and_keep(self, run: Run | None) -> tuple[int, bytes]:
        start = time.monotonic()
        try:
            if run is None:
                jobs = self._jobs()
                return 200, await asyncio.to_thread(lambda: page.index(jobs).encode())
            return await asyncio.to_thread(_draw_job, run[0], self._status(*run))
        finally:
            keep = REUSE * (time.monotonic() - start)
            asyncio.get_running_loop().call_later(keep, self._recent.pop, run)


def _draw_job(job_id: str, status: JobStatus | None) -> tuple[int, bytes]:
    if status is None:
        message = f"This cluster knows no job {job_id}. It forgets its oldest finished jobs."
        return 404, page.notice(message, listed=True).encode()
    return 200, page.live(status, listed=True).encode()


class _Handler(web.RequestHandler):
    async def get(self) -> None:
        job, digits = self.get_argument("job", None, strip=False), self.get_argument("epoch", "")
        epoch = [int(digits)] if digits.isdecimal() and len(digits) < 20 else []
        code, body = await self.settings["mr_dag"].get(job, *epoch)
        self.set_status(code)
        for name, value in page.HEADERS.items():
            self.set_header(name, value)
        self.write(body)

    def compute_etag(self) -> None:
        """Nothing is cached, so megabytes need not be hashed on the event loop."""
