"""Run a job in this process, one task after another, with the same master and task code."""

import socket
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import IO, Any, cast

from msgspec.structs import astuple, replace

from mr_dag.input.files import worker_local
from mr_dag.master.masking import Masker
from mr_dag.master.master import Master
from mr_dag.plan.submission import Submission
from mr_dag.protocol import dask_keys
from mr_dag.protocol import events as m
from mr_dag.protocol.calls import Grant, PermitRequest
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.planning import Split, WorkerLocalFile
from mr_dag.protocol.reports import LOG_BYTES, Failure, MapOutput, Report
from mr_dag.protocol.specs import JobSpec
from mr_dag.protocol.status import JobStatus, Outcome
from mr_dag.records import host_outputs
from mr_dag.shipping.bundle import local_settings
from mr_dag.status.logs import log_here
from mr_dag.storage.file_versions import versions_of
from mr_dag.task import commit
from mr_dag.task.assignment import Assignment
from mr_dag.task.attempt import Attempt
from mr_dag.task.calls.event_loop import LOOP_THREAD
from mr_dag.task.failures import Fault
from mr_dag.task.logs import LocalCapture
from mr_dag.task.map_outputs import Inputs
from mr_dag.task.profiler import profiled
from mr_dag.task.program import Program
from mr_dag.task.side_files import SideFiles

_NAME = "local"
_MEMORY = 1 << 30
_KILLED = Failure("killed", "JobCancelled", "The attempt was killed.")
_TICK_SECONDS = 0.05


class LocalRunner:
    """Runs one job at a time, inside ``wait``. It is also the ``Fetcher`` of its attempts."""

    #: Planning for two gives several tasks and partitions, which shows mistakes that one hides.
    slots = 2
    is_local = True

    def __init__(self) -> None:
        #: The job's code, unpacked, so that breakpoints and mocks in it work.
        self.program: Program
        #: The user's own exception, from the last attempt that failed.
        self.cause: BaseException | None = None
        self.position = memoryview(bytearray(8)).cast("q")
        self.read_worker_file = worker_local.read_range
        self._host = socket.gethostname()
        self._master = Master()
        self._commands: deque[m.Command] = deque()
        self._objects: dict[str, Any] = {}
        self._log = ""
        self._began = time.time() - time.monotonic()
        self._handle(m.WorkerJoined(self._now(), _NAME, self._host, "", _NAME, 1))

    def list_worker_files(self, pattern: str) -> list[WorkerLocalFile]:
        return worker_local.list_files(self._host, pattern)

    def hosts_without(self, path: str) -> list[str]:
        return []

    def file_versions(self, paths: list[str]) -> list[list[str]]:
        return [versions_of(paths)]

    def hold(self, collection: Any) -> list[Split]:
        splits = []
        for part in collection if isinstance(collection, list) else collection.to_delayed():
            name = dask_keys.name_of(str(part.key))
            self._objects[name] = part
            splits.append(Split(name, hosts=[self._host], label=str(part.key), worker_local=[name]))
        return splits

    def read_future(self, name: str) -> Any:
        part = self._objects[name]
        return part.compute() if hasattr(type(part), "compute") else part.result()

    def permits(self, request: PermitRequest) -> Grant | None:
        return self._master.permits(request, self._now())

    def fetch(
        self, outputs: Sequence[MapOutput], partitions: range
    ) -> Iterator[tuple[MapOutput, bytes]]:
        pages = self._directory.pages(outputs).get(_NAME, ())
        limit = host_outputs.batch_limit(_MEMORY, 1)
        return host_outputs.read_local(self._scratch.name, pages, partitions, limit)

    def submit(self, submission: Submission, bundle: IO[bytes]) -> None:
        self._submission = submission
        self._settings = local_settings(self.program.stages)
        self._scratch = tempfile.TemporaryDirectory(prefix="mr_dag-")
        self._inputs = Inputs()
        self._directory = host_outputs.Directory()
        self._side_files = SideFiles(self._scratch.name)
        masker = Masker(submission.spec.secrets)
        self._capture = LocalCapture(
            self._write_log, lambda entry: log_here(masker.entry(entry)), masker.text
        )
        others = set(threading.enumerate()) - {threading.current_thread()}
        self._bystanders = {thread.ident for thread in others if thread.name != LOOP_THREAD}
        self._logged = [0] * len(submission.spec.stages)
        self._handle(m.JobSubmitted(self._now(), submission.spec, submission.checkpoint))

    def refuse(self, spec: JobSpec, failure: Failure) -> None:
        self._handle(m.JobRefused(self._now(), spec, failure))

    def status(self, job_id: str, attempts: bool = False) -> JobStatus | None:
        return self._master.status(job_id, self._now(), attempts)

    def wait(self, job_id: str, seconds: float) -> JobStatus | None:
        end = self._now() + seconds
        while (status := self.status(job_id)) and not status.done and self._now() <= end:
            if not self._commands:
                time.sleep(_TICK_SECONDS)
            self._handle(m.LeaseRenewed(self._now(), job_id))
            self._handle(m.Heartbeat(self._now(), _NAME))
            self._handle(m.Tick(self._now()))
            while self._commands and self._now() <= end:
                self._execute(self._commands.popleft())
        if status and status.done:
            self._scratch.cleanup()
        return status

    def logs(self, job_id: str, start: int) -> list[LogEntry]:
        return []  # Each was shown as it was logged.

    def outcome(self, job_id: str) -> Outcome:
        return self._master.outcome(job_id)

    def release(self, job_id: str) -> None:
        self._handle(m.JobReleased(self._now(), job_id))

    def cancel(self, job_id: str) -> None:
        self._handle(m.JobCancelRequested(self._now(), job_id))

    def jobs(self) -> list[JobStatus]:
        return self._master.jobs(self._now())

    def page(self, job_id: str) -> str | None:
        return None

    def close(self) -> None:
        self._objects.clear()

    def _now(self) -> float:
        return self._began + time.monotonic()

    def _handle(self, event: m.Event) -> None:
        for command in self._master.handle(event):
            if isinstance(command, m.Kill):  # With one slot, a launch that waits is its victim.
                self._commands = deque(c for c in self._commands if not isinstance(c, m.Launch))
            self._commands.append(command)

    def _execute(self, command: m.Command) -> None:
        match command:
            case m.Launch():
                self._launch(command)
            case m.Kill():
                self._handle(m.AttemptEnded(self._now(), command.attempt, _KILLED, 0.0))
            case m.CommitAction():
                try:
                    result = commit.run(
                        self.program, command.kind, self._master.commit_payload(command)
                    )
                except BaseException:  # Ctrl-C. The wait that follows the cancel runs it again.
                    self._commands.appendleft(command)
                    raise
                self._handle(m.CommitActionEnded(self._now(), command.job, command.number, *result))

    def _launch(self, launch: m.Launch) -> None:
        spec, (job, _, stage, task, _) = self._submission.spec, astuple(launch.attempt)
        splits = self._submission.splits[stage]
        for read in launch.reads:
            log = self._master.outputs(job, read.stage)
            self._inputs.extend(read.stage, log[self._logged[read.stage] :])
            self._logged[read.stage] = len(log)
        assignment = Assignment(
            launch,
            self._host,
            _NAME,
            self._scratch.name,
            spec.task_memory or _MEMORY,
            cast(bytes, splits[task]) if splits else None,
            self._inputs.select(launch.reads),
        )
        began = self._now()
        attempt = Attempt(self.program, self._settings, assignment, self, self._side_files)
        report = self._run(attempt)
        if attempt.error:
            self.cause = attempt.error.__cause__ if isinstance(attempt.error, Fault) else None
        self._handle(m.AttemptEnded(self._now(), launch.attempt, report, self._now() - began))

    def _run(self, attempt: Attempt) -> Report:
        self._log = ""
        with self._capture.attached(self._bystanders):
            run = attempt.run
            report = profiled(run, self._bystanders) if self.program.profile else run()
        return replace(report, log=self._log)

    def _write_log(self, text: str) -> None:
        self._log = (self._log + text)[-LOG_BYTES:]
