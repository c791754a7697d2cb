"""One try of a task, from submitting or finding its job to reporting how the job ended."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowTaskTimeout, TaskDeferred

import mr_dag as mr
from mr_dag.airflow import lineage, storage, submission, task_state
from mr_dag.airflow.hook import DaskHook
from mr_dag.airflow.job_monitor import JobMonitor
from mr_dag.airflow.link import StatusPageLink
from mr_dag.airflow.task_state import JobXCom, LastSeen
from mr_dag.api.commits import output_folders
from mr_dag.api.rewrite import JobRewriter, path_sets
from mr_dag.protocol.rewriting import PathSet
from mr_dag.protocol.status import JobStatus
from mr_dag.status import text
from mr_dag.status.profile import profile_text
from mr_dag.storage.paths import redacted

if TYPE_CHECKING:
    from mr_dag.airflow.operator import MapReduceOperator

#: What a lease allows beyond the retry delay, for a queue or for Airflow to be restarted.
LEASE_MARGIN = 900.0
#: How long past its timeout a deferred task waits for a trigger to say so.
TRIGGER_MARGIN = 30.0
#: How long past ``reconnect_timeout`` the job of a last try is kept for that try to come back.
TIE_MARGIN = 10.0


class Execution:
    def __init__(self, operator: MapReduceOperator, context: Context) -> None:
        self.stop_asked = False
        self.leaves_job = False
        self.xcom = JobXCom(conn_id=operator.dask_conn_id, try_id=uuid.uuid4().hex)
        self._operator = operator
        self._context = context
        self._ti: Any = context["ti"]
        self._log = operator.log
        self._hook = None if operator.dask_conn_id is None else DaskHook(operator.dask_conn_id)
        self._monitor = JobMonitor(
            self._hook, self._log, "", operator.reconnect_timeout, operator.progress
        )
        self._has_job = False
        self._folders: list[str] = []
        self._summary: dict[str, Any] = {"output": "", "counters": None}

    def start(self, job: mr.Job) -> dict[str, Any]:
        operator, xcom, monitor = self._operator, self.xcom, self._monitor
        if operator.execution_timeout and operator.wait_for_completion:
            xcom.timeout_at = time.time() + operator.execution_timeout.total_seconds()
        if self._hook is not None:
            self._log.info("Using the Dask scheduler at %s", self._hook.address)
        folders = output_folders(job)
        if all(url == redacted(url) for _, url in map(storage.split_connection, folders)):
            self._folders = folders  # They are stored, so none may hold a secret.
        job = self.with_credentials(job)
        inputs = (each.paths for each in path_sets(job) if each.role == "input")
        xcom.inputs = [redacted(path) for paths in inputs for path in paths]
        xcom.job_id = submission.choose_job_id(
            job, self._context, xcom.conn_id, operator.job_id, operator.durable, self._log
        )
        options = partial(self._options, job)
        with self._guarding_job():
            submission.attach_or_submit(job, self._context, monitor, options, self._log)
            self._has_job = True
            waits_here = operator.wait_for_completion and not operator.deferrable
            if self._hook is not None and waits_here and not self._next_try_takes_over():
                # No retry will reattach, so the job must end if this process is killed.
                monitor.tie(operator.reconnect_timeout + TIE_MARGIN)
            if self._hook is not None and (page := monitor.handle.page):
                xcom.page = self._hook.public_url(page)
                self._log.info("Status page: %s", xcom.page)
                self._ti.xcom_push(StatusPageLink().xcom_key, xcom.page)
            self._publish()
            self._save(status := monitor.handle.status())
            if not operator.wait_for_completion:
                self._log.info("%s", text.headline(status))
                self._log.info("Not waiting for the job. The MapReduce tab says how it ends.")
                return self._share(task_state.summary(status) | {"counters": {}})
            if operator.deferrable and self._hook is None:
                self._log.info("With no dask_conn_id the job runs in this task, which cannot defer")
            while not self._is_done():
                if operator.deferrable and self._hook is not None:
                    self._defer()
            return self._report()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """This is a new process, which knows nothing of the job but what XCom holds."""
        ti = self._ti
        kept = ti.xcom_pull(task_ids=ti.task_id, key=task_state.KEY, map_indexes=ti.map_index)
        self.xcom, self._has_job = msgspec.convert(kept, JobXCom), True
        with self._guarding_job():
            yield

    def complete(self, event: dict[str, Any]) -> dict[str, Any]:
        # After a clear, Airflow can deliver the event of the earlier try's trigger to this try.
        sender = event.get("job_id", self.xcom.job_id), event.get("try_id", "")
        if sender != (self.xcom.job_id, self.xcom.try_id):
            self._defer()
        self._monitor.log_reader.shown = event.get("logged", 0)
        if event["state"] == "lost":
            raise mr.ClusterError(event["reason"])
        try:
            status = self._monitor.handle.status(attempts=True)
        except mr.ClusterError as error:
            if event["state"] != "succeeded":
                raise mr.ClusterError(f"the job ended as {event['state']}; then {error}") from None
            # The output is committed, whatever has become of the cluster since.
            return self._succeed(event["summary"])
        if not status.done:  # Someone has submitted its id again.
            self._defer()
        if status.failure or any(attempt.error for attempt in status.attempts):
            # An error may quote a secret, and this process learns those by building the job.
            self.with_credentials(self._operator.built_job(self._context))
        return self._report()

    def lineage(self) -> Any:
        return lineage.openlineage(self.xcom.inputs, self._summary)

    def with_credentials(self, job: mr.Job) -> mr.Job:
        operator = self._operator

        def resolve(paths: PathSet) -> PathSet:
            if not callable(operator.job):
                options = operator.render_template(dict(paths.storage_options or {}), self._context)
                paths = paths._replace(storage_options=options)
            return storage.resolve(paths, operator.storage_conn_id)

        return JobRewriter(resolve).job(job)

    def _options(self, job: mr.Job) -> dict[str, Any]:
        operator, ti = self._operator, self._ti
        index = "" if ti.map_index in (None, -1) else f"[{ti.map_index}]"
        replay = ["python", "-m", "mr_dag.airflow.replay", ti.dag_id, ti.task_id, ti.run_id]
        replay += [f"--map-index={ti.map_index}"] if index else []
        options: dict[str, Any] = {
            "name": operator.name or f"{ti.dag_id}.{ti.task_id}{index}",
            "on_plan": lambda plan: self._log.info("Plan:\n%s", text.plain(plan)),
            "replay_command": [replay],
        }
        if self._hook is not None:
            options["secrets"] = storage.secrets_in(job)
        if self._hook is not None and operator.wait_for_completion:
            options["owner"] = task_state.owner(ti.dag_id, ti.run_id, ti.task_id, ti.map_index)
            options["lease"] = longest_absence(operator)
        options |= operator.run_options
        if operator.cache:
            cache = storage.resolve(PathSet("output", (operator.cache,)), operator.storage_conn_id)
            options |= {"cache": cache.paths[0], "cache_options": cache.storage_options}
        if self.xcom.timeout_at is not None:
            # Airflow ignores execution_timeout while a task is deferred, so the master keeps it.
            left = max(self.xcom.timeout_at - time.time(), 0.001)
            options["deadline"] = min(left, _seconds(options.get("deadline", left)))
        return options

    def _publish(self) -> None:
        self._ti.xcom_push(task_state.KEY, msgspec.to_builtins(self.xcom))

    def _save(self, status: JobStatus) -> None:
        """For the tab, which has no XCom to read while the task waits for its retry."""
        index = -1 if self._ti.map_index is None else self._ti.map_index
        seen = LastSeen(status.id, self.xcom.conn_id, index, None, self._folders)
        seen.storage_conn_id = self._operator.storage_conn_id
        value = msgspec.to_builtins(seen.having(status))
        self._context["task_state_store"].set(task_state.LAST_SEEN_KEY, value)

    def _is_done(self) -> bool:
        if not self.stop_asked and self._monitor.poll(0.5):
            return True
        if self.stop_asked:
            raise mr.JobCancelled("the task was told to stop")
        return False

    def _defer(self) -> NoReturn:
        from mr_dag.airflow.trigger import MapReduceTrigger

        operator, timeout_at = self._operator, self.xcom.timeout_at
        assert self._hook is not None
        trigger = MapReduceTrigger(
            self._hook.dask_conn_id,
            self.xcom.job_id,
            operator.poll_interval,
            operator.reconnect_timeout,
            operator.progress,
            self._monitor.log_reader.shown,
            self.xcom.try_id,
        )
        timeout = timeout_at and timedelta(seconds=timeout_at - time.time() + TRIGGER_MARGIN)
        operator.defer(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _report(self) -> dict[str, Any]:
        status = self._monitor.handle.status(attempts=True)
        self._log.info("%s", text.headline(status))
        for name, value in sorted(status.counters.items()):
            self._log.info("%s = %s", text.one_line(name), text.number(value))
        for line in text.reuse_lines(status):
            self._log.info("%s", line)
        if status.profile:
            self._log.info("%s", profile_text(status.profile))
        self.xcom.status = task_state.snapshot(status)
        self._publish()
        self._save(status)
        try:
            result = self._monitor.handle.result()
        except mr.Error as error:
            if error.remote_traceback:
                self._log.error("On the worker:\n%s", task_state.masked(error.remote_traceback))
            # Airflow masks the task's log, but not the copy of it that an executor prints.
            error.args, error.__notes__ = tuple(task_state.masked(error.args)), []
            if isinstance(error, mr.JobCancelled) and self._is_late():
                raise AirflowTaskTimeout("the job was cancelled at execution_timeout") from None
            raise
        for advice in result.advice:
            self._log.warning("%s", text.plain(advice))
        return self._succeed(task_state.summary(status))

    def _succeed(self, summary: dict[str, Any]) -> dict[str, Any]:
        self._summary = summary
        lineage.announce(self._operator.outlets, self._context["outlet_events"], summary)
        return self._share(summary)

    def _share(self, summary: dict[str, Any]) -> dict[str, Any]:
        """An ``XComArg`` picks only one key, so each output's fields get keys of their own."""
        for name, own in summary.get("outputs", {}).items():
            for field in ("output", "counters"):
                self._ti.xcom_push(f"{name}.{field}", own[field])
        return summary

    @contextmanager
    def _guarding_job(self) -> Iterator[None]:
        """A job outlives a failed try only if another try is coming to take it over."""
        self._monitor.job_id = self.xcom.job_id
        with closing(self._monitor):
            try:
                yield
            except TaskDeferred:
                raise
            except BaseException as error:
                # A job that has ended needs nothing, and one that is not yet ours may be another's.
                if self.xcom.status is not None or not self._has_job:
                    raise
                if self._will_reattach(error):
                    self.leaves_job = True
                    self._log.info("Leaving job %s for the next try", self.xcom.job_id)
                elif ended := self._monitor.cancel():
                    with suppress(Exception):  # Airflow may refuse a task that it has stopped.
                        self._save(ended)
                raise

    def _will_reattach(self, error: BaseException) -> bool:
        ti = self._ti
        if self._hook is None or not self._next_try_takes_over():
            return False
        if isinstance(error, AirflowTaskTimeout) or self._is_late():
            return False
        # A worker that shuts down sends the same signal as a user who clears or fails the task.
        return not self.stop_asked or task_state.current_state(ti) == "running"

    def _next_try_takes_over(self) -> bool:
        return bool(self._operator.durable and self._ti.try_number <= self._ti.max_tries)

    def _is_late(self) -> bool:
        return self.xcom.timeout_at is not None and time.time() >= self.xcom.timeout_at


def longest_absence(operator: MapReduceOperator) -> float:
    """The seconds without a word from Airflow after which a task is taken to be gone."""
    return _longest_retry_delay(operator) + operator.poll_interval + LEASE_MARGIN


def _longest_retry_delay(operator: MapReduceOperator) -> float:
    if not operator.retries:
        return 0.0
    delay = operator.retry_delay.total_seconds()
    if backoff := operator.retry_exponential_backoff:
        # Airflow adds up to as much again at random, and waits a day at most by default.
        delay = min(2 * max(delay, 1) * max(backoff, 2) ** min(operator.retries - 1, 20), 86400)
    return min(delay, _seconds(operator.max_retry_delay or delay))


def _seconds(duration: float | timedelta) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
