"""Follow one job from a task or a trigger, across lost connections, and log what it does."""

import math
import time
from contextlib import ExitStack, suppress
from typing import Any

from distributed import Client

import mr_dag as mr
from mr_dag.airflow.hook import DaskHook
from mr_dag.api.handle import JobHandle
from mr_dag.cluster.client.connect import connect
from mr_dag.cluster.client.runner import DaskRunner
from mr_dag.protocol.status import JobStatus
from mr_dag.status import text
from mr_dag.status.logs import LogReader, as_text

#: Progress is logged less often as a job gets older: after a fifth of its age, within these limits.
LOG_SECONDS = (5.0, 120.0)
#: A busy scheduler may be silent for so long, however short ``reconnect_timeout`` is.
LEAST_PATIENCE = 10.0


class JobMonitor:
    """Blocking, and for one thread at a time. With no hook, the cluster is in this process."""

    def __init__(
        self,
        hook: DaskHook | None,
        log: Any,
        job_id: str = "",
        reconnect_timeout: float = 0.0,
        progress: bool = True,
    ) -> None:
        self.job_id = job_id
        #: It outlives each connection, so that none repeats what an earlier one has logged.
        self.log_reader = LogReader(lambda entry: log.log(entry.level, "%s", as_text(entry)))
        self._hook = hook
        if hook is not None:
            # Half, which leaves time to try a new connection in place of a silent one.
            hook.patience = max(reconnect_timeout / 2, LEAST_PATIENCE)
        self._log = log
        self._reconnect_timeout = reconnect_timeout
        self._client: Client | None = None
        self._handle: JobHandle | None = None
        self._runner: DaskRunner | None = None
        self._open = ExitStack()
        self._lost_at: float | None = None
        self._grace: float | None = None
        self._next_line = 0.0 if progress else math.inf

    @property
    def client(self) -> Client | None:
        if self._client is None and self._hook is not None:
            self._client = self._hook.get_conn()
            self._open.callback(self._client.close, timeout=2)
        return self._client

    @property
    def handle(self) -> JobHandle:
        return self._handle or self.follow(mr.attach(self.client, self.job_id))

    def follow(self, handle: JobHandle) -> JobHandle:
        self._handle, self.job_id = handle, handle.id
        handle._log_reader = self.log_reader
        self._open.callback(handle.close)
        return handle

    def tie(self, grace: float) -> None:
        """From now on, the job commits only while this process is connected to the cluster.

        It is cancelled once this process has been gone for ``grace`` seconds.
        """
        self._grace = grace
        self.poll()

    def poll(self, seconds: float = 0.0) -> JobStatus | None:
        """The job's status if it is done within ``seconds``. Asking renews the job's lease.

        Raises ``ClusterError`` if the job is gone, or the cluster has been for too long.
        """
        asked_at = time.monotonic()
        try:
            if self._grace is not None:  # At each poll, since a lost connection undoes it.
                self.cluster.tie(self.job_id, self._grace)
            status = self.handle.wait(seconds)
        except mr.UnknownJob:
            raise
        except mr.ClusterError as error:
            if self._lost_at is None:
                self._lost_at = asked_at
                self._log.warning("Lost the cluster: %s", error)
            if self._hook is None or time.monotonic() - self._lost_at >= self._reconnect_timeout:
                raise
            self.close()
            time.sleep(seconds)
            return None
        self._lost_at = None
        if status.done:
            return status
        if status.now >= self._next_line:
            self._log.info("%s", text.headline(status))
            least, most = LOG_SECONDS
            self._next_line = status.now + min(max((status.now - status.start) / 5, least), most)
        return None

    def cancel(self, owner: str = "") -> JobStatus | None:
        """Cancel the job, if the name of its owner starts with ``owner``, and say how it ended.

        Never raises: this runs while another failure is on its way to the user.
        """
        try:
            if self.handle.status().owner.startswith(owner):
                self._log.info("Cancelling job %s", self.job_id)
                self.handle.cancel()
                status = self.handle.status(attempts=True)
                self._log.info("%s", text.headline(status))  # It may have committed first.
                return status
        except mr.UnknownJob:
            pass
        except Exception as error:
            self._log.warning("Cannot cancel job %s, so its lease will: %s", self.job_id, error)
        return None

    @property
    def cluster(self) -> DaskRunner:
        self._runner = self._runner or connect(self.client)
        return self._runner

    def close(self) -> None:
        self._client = self._handle = self._runner = None
        with suppress(OSError):
            self._open.close()
