"""Wait for a job in the triggerer, where it holds no worker slot."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from mr_dag.airflow.hook import DaskHook
from mr_dag.airflow.job_monitor import JobMonitor
from mr_dag.airflow.task_state import summary
from mr_dag.errors import ClusterError
from mr_dag.status import text


class MapReduceTrigger(BaseTrigger):
    """Its arguments are stored in Airflow's database, so they name things and hold no secret."""

    def __init__(
        self,
        dask_conn_id: str,
        job_id: str,
        poll_interval: float,
        reconnect_timeout: float,
        progress: bool,
        logged: int = 0,
        try_id: str = "",
    ) -> None:
        """``logged`` is how many of the job's warnings and errors the task's log has already."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.dask_conn_id = dask_conn_id
        self.job_id = job_id
        self.poll_interval = poll_interval
        self.reconnect_timeout = reconnect_timeout
        self.progress = progress
        self.logged = logged
        self.try_id = try_id
        self._monitor: JobMonitor | None = None
        # Its own thread, so that a cluster that hangs cannot use up the triggerer's shared ones.
        self._thread = ThreadPoolExecutor(1, "mr_dag-trigger")

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = (
            "dask_conn_id",
            "job_id",
            "poll_interval",
            "reconnect_timeout",
            "progress",
            "logged",
            "try_id",
        )
        return f"{__name__}.MapReduceTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        monitor = await self._connect()
        sender = {"job_id": self.job_id, "try_id": self.try_id}
        try:
            while (status := await self._call(monitor.poll)) is None:
                await asyncio.sleep(self.poll_interval)
        except ClusterError as error:
            yield TriggerEvent(sender | {"state": "lost", "reason": str(error)})
        else:
            # A task whose state a user has set does not resume, and so cannot log this itself.
            self.log.info("%s", text.headline(status))
            # A failure's text may quote a secret. The task fetches it, and its log masks it.
            event = sender | {"state": status.state, "summary": summary(status)}
            yield TriggerEvent(event | {"logged": monitor.log_reader.shown})

    async def on_kill(self) -> None:
        await self._call((await self._connect()).cancel)

    async def cleanup(self) -> None:
        """Leaves the job alone, since this also runs when the triggerer restarts."""
        if self._monitor is not None:
            self._thread.submit(self._monitor.close)
        self._thread.shutdown(wait=False)

    async def _connect(self) -> JobMonitor:
        if self._monitor is None:
            hook = DaskHook(self.dask_conn_id)
            hook.connection = await hook.aget_connection(self.dask_conn_id)
            self._monitor = JobMonitor(
                hook, self.log, self.job_id, self.reconnect_timeout, self.progress
            )
            self._monitor.log_reader.shown = self.logged
        return self._monitor

    async def _call[T](self, function: Callable[[], T]) -> T:
        # It carries the context along, by which Airflow sends log lines to the task's log.
        return await sync_to_async(function, thread_sensitive=False, executor=self._thread)()
