"""What Dask sees of the jobs: a pinned task for each attempt, and placeholders for the backlog.

The tasks are how attempts take turns with other Dask work, show on the dashboard and keep the
cluster from looking idle. They carry an attempt's name and nothing else.
"""

import asyncio
import heapq
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Collection
from typing import Any

from dask.base import annotate, get_annotations
from distributed import Client, Future, Scheduler, get_worker, span
from distributed.security import Security

from mr_dag.cluster.transport.messages import NAME, ThreadRequest
from mr_dag.protocol.reports import AttemptId

logger = logging.getLogger(__name__)
_MOST_PLACEHOLDERS = 256
#: Dask fails a task that has had no worker for ``no-workers-timeout``, so look this often.
_PLACEHOLDER_SECONDS = 0.5
_PLACEHOLDER = "mr_dag_backlog"
_REMEMBERED_GROUPS = 200


async def occupy(*attempt: Any) -> None:
    plugin: Any = get_worker().plugins[NAME]
    await plugin.supervisor.occupy(AttemptId(*attempt))


def wait_for_a_worker() -> None:
    """Never runs, since no worker has its resource."""


class ProxyTasks:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._client: Client | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._requests: dict[AttemptId, tuple[str, str]] = {}
        self._tasks: dict[AttemptId, tuple[str, Future[Any]]] = {}
        self._finished: list[Future[Any]] = []
        self._to_release: list[Future[Any]] = []
        self._placeholders: list[Future[Any]] = []
        self._placed = 0.0
        self._numbers = itertools.count()
        # One span for all tasks. Dask would open one after each pause, and never forgets any.
        with span(NAME) as self._span:
            self._annotations = {NAME: True, "span": get_annotations()["span"]}

    def submit(self, worker: str, request: ThreadRequest) -> None:
        self._requests[request.attempt] = worker, request.phase
        self._submit_requested()

    def finish(self, attempt: AttemptId) -> None:
        self._requests.pop(attempt, None)
        if attempt in self._tasks:
            self._finished.append(self._tasks.pop(attempt)[1])

    def worker_left(self, worker: str) -> None:
        # Its pinned tasks would wait for it for ever.
        for attempt, (pinned, _) in [*self._tasks.items(), *self._requests.items()]:
            if pinned == worker:
                self.finish(attempt)

    def tick(self, backlog: Callable[[], int]) -> None:
        # A tick's delay lets a task finish, and show in the task stream, before it is released.
        for future in self._to_release:
            future.release()
        self._to_release, self._finished = self._finished, []
        if time.monotonic() - self._placed >= _PLACEHOLDER_SECONDS:
            self._placed = time.monotonic()
            self._show_backlog(min(backlog(), _MOST_PLACEHOLDERS))

    def retain_inputs(self, job: str, keys: Collection[Any]) -> None:
        """Keep a job's input futures alive, since the job may outlive its client."""
        known = [key for key in keys if key in self._scheduler.tasks]
        if known:
            self._scheduler.client_desires_keys(known, f"{NAME}-{job}")

    def release_inputs(self, job: str) -> None:
        if f"{NAME}-{job}" in self._scheduler.clients:
            self._scheduler.remove_client(f"{NAME}-{job}", stimulus_id=f"{NAME}-{uuid.uuid4()}")
        self._trim_span()

    async def close(self) -> None:
        if self._connecting is not None:
            self._connecting.cancel()
        if self._client is not None:
            await self._client.close()

    def _submit_requested(self) -> None:
        if not (client := self._connected()):
            return
        requests, self._requests = self._requests, {}
        for attempt, (worker, phase) in requests.items():
            with annotate(**self._annotations):
                future = client.submit(
                    occupy,
                    *(attempt.job, attempt.epoch, attempt.stage, attempt.task, attempt.attempt),
                    key=(f"{phase}-{attempt.job}", next(self._numbers)),
                    workers=[worker],
                    # Only one task a thread is ever waiting, and others get the thread in between.
                    priority=1,
                )
            self._tasks[attempt] = worker, future

    def _show_backlog(self, wanted: int) -> None:
        alive = [future for future in self._placeholders if future.status == "pending"]
        # Each change is work for the scheduler, and the count only has to be about right.
        if len(alive) == len(self._placeholders) and wanted <= len(alive) <= 2 * wanted:
            return
        self._placeholders = alive[:wanted]
        if len(alive) < wanted and (client := self._connected()):
            keys = [(_PLACEHOLDER, next(self._numbers)) for _ in range(wanted - len(alive))]
            graph = dict.fromkeys(keys, (wait_for_a_worker,))
            with annotate(**self._annotations):
                self._placeholders += client.get(
                    graph, keys, sync=False, resources={_PLACEHOLDER: 1}
                )

    def _trim_span(self) -> None:
        """A span keeps each group of tasks that it ever had, and a note of each submission."""
        extension = self._scheduler.extensions.get("spans")
        if ours := extension and extension.spans.get(self._span):
            latest = heapq.nlargest(_REMEMBERED_GROUPS, ours.groups, lambda g: (not g.done, g.stop))
            ours.groups = set(latest)
            if ours.metadata:
                ours.metadata["collections"].clear()

    def _connected(self) -> Client | None:
        if not threading.main_thread().is_alive():
            return None  # Python is exiting, and Dask can take in no task.
        if self._client is not None and self._client.status == "running":
            return self._client
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._connect())
        return None

    async def _connect(self) -> None:
        try:
            self._client = await Client(
                self._scheduler.address,
                asynchronous=True,
                set_as_default=False,
                name=NAME,
                security=_as_client(self._scheduler.security),
            )
            # Where the scheduler shares the user's process, these would all be shown twice.
            for topic in ("print", "warn"):
                self._client.unsubscribe_topic(topic)
            self._submit_requested()
        except Exception:
            logger.exception("mr_dag could not submit its tasks, so attempts run unseen by Dask")


def _as_client(security: Any) -> Any:
    """A scheduler may have no client certificate, but its own serves as one."""
    if not security.tls_scheduler_cert:
        return security
    fields = ("tls_ca_file", "tls_ciphers", "tls_min_version", "tls_max_version")
    return Security(
        require_encryption=security.require_encryption,
        tls_client_cert=security.tls_scheduler_cert,
        tls_client_key=security.tls_scheduler_key,
        extra_conn_args=security.extra_conn_args,
        **{name: getattr(security, name) for name in fields},
    )
