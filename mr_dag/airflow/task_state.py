"""What Airflow keeps of a task's job: its id between tries, and its summary and last status."""

import hashlib
import math
import re
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from mr_dag.airflow.internals import redact
from mr_dag.protocol.counters import of_output
from mr_dag.protocol.reports import Counters
from mr_dag.protocol.status import JobStatus
from mr_dag.status.text import plain

#: The key in the task state store, and in XCom for the tab.
KEY = "mr_dag_job"
#: The key of ``LastSeen`` in the task state store.
LAST_SEEN_KEY = "mr_dag_status"
#: A little under what Airflow allows a value in that store by default.
STORE_BYTES = 60_000
#: The last status of a job with more attempts than this is kept without them.
KEPT_ATTEMPTS = 500


class SavedJob(NamedTuple):
    """Stored before the job is submitted, so that no job exists that Airflow cannot name."""

    job_id: str
    conn_id: str | None
    #: Clearing a task raises this and a retry does not, which tells the two apart.
    max_tries: int
    #: Of the job's code and paths.
    fingerprint: str


class JobXCom(msgspec.Struct):
    """What the tab needs, and the operator once it resumes. It is kept in XCom."""

    job_id: str = ""
    conn_id: str | None = None
    page: str = ""
    inputs: list[str] = []
    #: When ``execution_timeout`` runs out, in seconds since the epoch.
    timeout_at: float | None = None
    #: Once the job has ended. See ``snapshot``.
    status: dict[str, Any] | None = None
    #: New with each try, and repeated in the event of that try's trigger.
    try_id: str = ""


class LastSeen(msgspec.Struct):
    """A job as it was last seen, for the tab. The task state store keeps it between tries."""

    job_id: str
    conn_id: str | None
    map_index: int
    #: See ``snapshot``.
    status: dict[str, Any] | None = None
    #: The job's output folders, if their manifests can tell whether it has committed.
    folders: list[str] = []
    storage_conn_id: str | None = None

    def job_status(self) -> JobStatus | None:
        return msgspec.convert(self.status, JobStatus, strict=False) if self.status else None

    def having(self, status: JobStatus) -> LastSeen:
        kept = snapshot(status)
        if len(msgspec.json.encode(kept)) > STORE_BYTES:
            kept["attempts"] = []
        return msgspec.structs.replace(self, status=kept)


def id_prefix(dag_id: str, run_id: str, task_id: str, map_index: int | None) -> str:
    """How the id of every job of one task instance starts."""
    identity = repr((dag_id, run_id, task_id, -1 if map_index is None else map_index))
    words = re.sub(r"[^A-Za-z0-9_]+", "_", task_id)[-30:]
    return f"{words}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}-"


def owner(dag_id: str, run_id: str, *task: Any) -> str:
    """Names a task instance to the cluster. Without a task id and map index, it is a prefix."""
    parts = dag_id, run_id, *(-1 if part is None else part for part in task)
    return "".join(f"{quote(str(part), safe='')}/" for part in parts)


def current_state(ti: Any) -> str | None:
    """The task instance's state now: ``None`` after a clear, ``unknown`` if Airflow won't say."""
    try:
        states = ti.get_task_states(
            dag_id=ti.dag_id, task_ids=[ti.task_id], run_ids=[ti.run_id], map_index=ti.map_index
        )
    except Exception:  # A task that was cleared or deleted has lost the right to ask.
        return "unknown"
    return next(iter(states.get(ti.run_id, {}).values()), "unknown")


def summary(status: JobStatus) -> dict[str, Any]:
    """The task's result. That of ``mr.together`` has one more like it for each output."""

    def of(output: str, counters: Counters) -> dict[str, Any]:
        return {"job_id": status.id, "output": output, "counters": counters if status.done else {}}

    outputs = {o.name: of(o.location, of_output(status.counters, o.name)) for o in status.outputs}
    whole = of("" if outputs else status.output, status.counters)
    return dict(masked(whole | {"outputs": outputs} if outputs else whole))


def snapshot(status: JobStatus) -> dict[str, Any]:
    """A job's status, for the tab to show after the cluster has forgotten the job."""
    attempts = status.attempts if len(status.attempts) <= KEPT_ATTEMPTS else ()
    # Masking comes before cutting, which could leave half of a secret for no mask to match.
    quiet = tuple(
        msgspec.structs.replace(each, log="", error=masked(each.error)[-500:]) for each in attempts
    )
    kept = msgspec.structs.replace(status, attempts=quiet)
    return dict(masked(msgspec.to_builtins(kept)))


def masked(value: Any) -> Any:
    """Airflow's own ``redact`` stops a few levels down, and blanks a counter named ``tokens``."""
    if isinstance(value, dict):
        return {masked(key): masked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    if isinstance(value, str):
        return redact(plain(value))
    # JSON has no NaN, and a database refuses one.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
