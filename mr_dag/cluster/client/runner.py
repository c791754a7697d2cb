"""A Dask cluster, as the planner and a job's handle see it."""

import asyncio
import math
import sys
import weakref
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any, cast

from distributed import Client, Future
from distributed.comm.addressing import get_address_host
from distributed.utils import format_dashboard_link
from msgspec.structs import replace

from mr_dag.cluster.client import dask_collections, install, packages, spooling
from mr_dag.cluster.client.dask_private import scheduler_identity
from mr_dag.cluster.client.deadlines import SchedulerCalls
from mr_dag.cluster.transport import rpc
from mr_dag.cluster.transport.messages import NAME, WorkerInfo
from mr_dag.errors import InputError
from mr_dag.plan.submission import Submission
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.planning import Split, WorkerLocalFile
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.specs import JobSpec
from mr_dag.protocol.status import JobStatus, Outcome

if TYPE_CHECKING:
    from dask.bag import Bag

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
#: The longest that one call may take on a scheduler that answers pings.
_CALL_SECONDS = 600
_LISTING_SECONDS = 3600
_CLOSE_SECONDS = 5
#: A cluster with no workers is planned as one of this size. An adaptive one then sees enough tasks
#: to scale up for, while the least size of a split keeps a small input from being cut up.
SLOTS_TO_COME = 64
#: The imports of each client's last job, and the workers that were found to have them.
_checked: weakref.WeakKeyDictionary[Client, object] = weakref.WeakKeyDictionary()


class DaskRunner:
    is_local = False

    def __init__(self, client: Client, *, owned: bool = False, token: str = "") -> None:
        """``owned``: closing the runner closes the client.

        Only the embedded cluster has a ``token``. The paths of its pages start with it.
        """
        self._client = client
        self._owned = owned
        self._token = token
        self._embedded = bool(token)
        self._calls = SchedulerCalls(client)
        self._address = self._calls.address
        self._workers: list[WorkerInfo] | None = None
        self._futures: list[object] = []
        self._shared: dict[str, frozenset[str]] = {}
        try:
            self._name = NAME if self._embedded else self._install()
        except BaseException:
            self.close()
            raise

    @property
    def slots(self) -> int:
        return sum(worker.slots for worker in self._usable_workers()) or SLOTS_TO_COME

    def list_worker_files(self, pattern: str) -> list[WorkerLocalFile]:
        answers = self._ask_hosts("list_worker_files", pattern)
        if lost := sorted(host for host, files in answers.items() if files is None):
            raise InputError(f"{', '.join(lost)} left the cluster while {pattern} was listed.")
        return [file for host in sorted(answers) for file in answers[host]]

    def hosts_without(self, path: str) -> list[str]:
        if self._embedded:
            return []
        answers = self._ask_hosts("exists", path)
        self._shared[path] = frozenset(host for host, found in answers.items() if found)
        return sorted(host for host, found in answers.items() if found is False)

    def file_versions(self, paths: list[str]) -> list[list[str]]:
        return list(filter(None, self._ask_hosts("file_versions", "\0".join(paths)).values()))

    def hold(self, collection: Any) -> list[Split]:
        self._usable_workers()
        parts = dask_collections.compute(self._client, collection, self._finish)
        self._futures.append(parts)
        return dask_collections.splits(parts, lambda names: self._ask("locate_keys", names))

    def submit(self, submission: Submission, bundle: IO[bytes]) -> None:
        if not self._embedded:
            self._check_packages(submission.imports)
        submission, self._shared = replace(submission, shared=tuple(self._shared.items())), {}
        submission = spooling.uploaded(self._ask, self._client.id, submission, bundle)
        self._ask("submit", submission, _PYTHON, self._client.id)

    def refuse(self, spec: JobSpec, failure: Failure) -> None:
        self._ask("refuse", spec, failure)

    def tie(self, job_id: str, grace: float) -> None:
        """Hold the job's commit while this client is gone, and cancel it after ``grace``."""
        self._ask("tie", job_id, self._client.id, grace)

    def status(self, job_id: str, attempts: bool = False) -> JobStatus | None:
        return cast(JobStatus | None, self._ask("status", job_id, attempts))

    def wait(self, job_id: str, seconds: float) -> JobStatus | None:
        return cast(
            JobStatus | None, self._ask("wait", job_id, seconds, self._client.id, extra=seconds)
        )

    def logs(self, job_id: str, start: int) -> list[LogEntry]:
        return cast(list[LogEntry], self._ask("logs", job_id, start))

    def outcome(self, job_id: str) -> Outcome:
        return spooling.downloaded(self._ask, job_id)

    def release(self, job_id: str) -> None:
        self._ask("release", job_id)

    def cancel(self, job_id: str) -> None:
        self._ask("cancel", job_id)

    def jobs(self) -> list[JobStatus]:
        return cast(list[JobStatus], self._ask("jobs"))

    def page(self, job_id: str) -> str | None:
        from mr_dag.status.web import job_path

        link = None
        if self._client.cluster is not None:
            link = self._client.cluster.dashboard_link
        elif port := scheduler_identity(self._client).get("services", {}).get("dashboard"):
            inside = self._address.startswith("inproc://")
            host = "127.0.0.1" if inside else get_address_host(self._address)
            link = format_dashboard_link(host, port)
        if not link:
            return None
        root: str = link.removesuffix("/status").rstrip("/")
        return root + (f"/{self._token}" if self._token else "") + job_path(job_id)

    def to_bag(self, job_id: str) -> Bag:
        """The output that a job has retained. The bag outlives the job's release."""
        outputs = self._ask("retained", job_id)
        return dask_collections.to_bag(
            self._client, self._name, outputs, self._embedded, self._finish
        )

    def close(self) -> None:
        self._futures.clear()
        if self._owned:
            with suppress(OSError):
                self._client.close(timeout=_CLOSE_SECONDS)

    def _check_packages(self, imports: tuple[str, ...]) -> None:
        question = imports, frozenset(worker.address for worker in self._usable_workers())
        if _checked.get(self._client) != question:
            packages.check(imports, self._ask_hosts("inventory", " ".join(imports)))
            _checked[self._client] = question

    def _usable_workers(self) -> list[WorkerInfo]:
        if self._workers is None:
            self._workers = self._ask("workers", _PYTHON)
        return self._workers

    def _ask_hosts(self, method: str, argument: str) -> dict[str, Any]:
        self._usable_workers()
        return cast(
            dict[str, Any], self._ask("ask_hosts", method, argument, extra=_LISTING_SECONDS)
        )

    def _finish(self, futures: Sequence[Future[Any]]) -> None:
        """Wait until Dask has computed these, or has given up on them."""

        async def settled() -> None:
            for future in futures:
                while not future.done():
                    await asyncio.sleep(0.005)

        self._calls.wait(settled, math.inf)

    def _install(self, again: bool = False) -> str:
        return str(self._calls.wait(lambda: install.ensure(self._client, again), _CALL_SECONDS))

    def _ask(self, method: str, *arguments: object, extra: float = 0) -> Any:
        def call() -> Awaitable[Any]:
            return rpc.ask(self._client.scheduler, method, *arguments, name=self._name)

        try:
            return self._calls.wait(call, _CALL_SECONDS + extra)
        except rpc.NotInstalled:
            self._name = self._install(again=True)
            return self._calls.wait(call, _CALL_SECONDS + extra)
