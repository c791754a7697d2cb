"""``MapReduceOperator``: run one job as an Airflow task.

A DAG file imports this module at every parse, so what only a running task needs is imported there.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk import conf as airflow_settings

from mr_dag.airflow import templates
from mr_dag.airflow.link import StatusPageLink
from mr_dag.api.arguments import flag
from mr_dag.api.job import Job
from mr_dag.api.job_defaults import JobDefaults
from mr_dag.api.options import FLAGS, Options
from mr_dag.storage.paths import as_text

if TYPE_CHECKING:
    from mr_dag.airflow.execution import Execution

#: The run options that the operator applies itself. It passes the others on to the job.
_OWN_OPTIONS = ("job_id", "name", "progress", "cache")


class MapReduceOperator(BaseOperator):
    """Plans a job, submits it to a Dask cluster and waits for it.

    :param job: a ``Job``, or a function that takes ``parameters`` as keywords and returns one
    :param parameters: templated values for that function, or for ``{{ task.parameters.name }}``
    :param dask_conn_id: a ``dask`` connection; with none, the job runs inside the task
    :param workers: start a cluster on the connection's gateway, with so many workers, or with
        from ``least`` to ``most`` if it is a pair; and stop it afterwards
    :param cluster_options: the gateway's options for that cluster; templated
    :param storage_conn_id: the connection for every URL in the job that names none of its own
    :param deferrable: wait in the triggerer
    :param wait_for_completion: if false, succeed as soon as the job is submitted
    :param durable: if false, a retry starts a new job instead of carrying on with the last one
    :param poll_interval: the seconds between a trigger's looks at the job
    :param reconnect_timeout: the seconds for which the cluster may be out of reach
    :param progress: log the job's progress
    :param cache: a folder or URL that keeps work for later runs to reuse; templated
    :param multiple_outputs: also keep each field of the result as an XCom of its own

    The other arguments are the options of ``Job.run``.
    """

    # Subclasses inherit the name, and with it the tab.
    custom_operator_name = "MapReduceOperator"
    template_fields: Sequence[str] = (
        "parameters",
        "paths",
        "dask_conn_id",
        "cluster_options",
        "storage_conn_id",
        "job_id",
        "name",
        "cache",
    )
    template_fields_renderers = {"parameters": "json", "paths": "json"}  # noqa: RUF012
    shallow_copy_attrs: Sequence[str] = ("job",)
    operator_extra_links = (StatusPageLink(),)
    ui_color = "#ffd9b8"

    def __init__(
        self,
        *,
        job: Job | Callable[..., Job],
        parameters: dict[str, Any] | None = None,
        dask_conn_id: str | None = None,
        workers: int | tuple[int, int] | None = None,
        cluster_options: dict[str, Any] | None = None,
        storage_conn_id: str | None = None,
        deferrable: bool = airflow_settings.getboolean(
            "operators", "default_deferrable", fallback=False
        ),
        wait_for_completion: bool = True,
        durable: bool = True,
        poll_interval: float = 2.0,
        reconnect_timeout: float = 60.0,
        job_id: str | None = None,
        name: str | None = None,
        backups: bool | None = None,
        max_attempts: int | None = None,
        max_bad_records: int | float | None = None,
        task_memory: int | str | None = None,
        task_timeout: float | timedelta | None = None,
        locality_wait: float | timedelta | None = None,
        deadline: float | timedelta | None = None,
        lease: float | timedelta | None = None,
        local: bool = False,
        progress: bool = True,
        profile: bool | None = None,
        cache: str | os.PathLike[str] | None = None,
        multiple_outputs: bool = True,
        **kwargs: Any,
    ) -> None:
        arguments = locals()
        super().__init__(multiple_outputs=multiple_outputs, **kwargs)
        if not callable(job):
            require_job(job)
        if local and dask_conn_id is not None:
            raise ValueError("local=True runs the job inside the task; leave out dask_conn_id")
        if not wait_for_completion and dask_conn_id is None:
            raise ValueError("wait_for_completion=False needs a dask_conn_id to leave the job on")
        if not wait_for_completion and self.outlets:
            raise ValueError("with wait_for_completion=False, outlets would fire before the output")
        if workers is not None and (dask_conn_id is None or not wait_for_completion):
            raise ValueError("workers= needs a gateway's dask_conn_id, and a task that waits")
        if cluster_options and workers is None:
            raise ValueError("cluster_options are for a cluster of the task's own; give workers=")
        if poll_interval <= 0:
            raise ValueError(f"poll_interval must be above 0, not {poll_interval!r}")
        self.job = job
        self.parameters = parameters or {}
        self.paths = templates.extract(job) if isinstance(job, Job) else {}
        self.dask_conn_id = dask_conn_id
        self.workers = None if workers is None else _worker_range(workers)
        self.cluster_options = cluster_options or {}
        self.stop_asked = False
        self.storage_conn_id = storage_conn_id
        self.deferrable = flag("deferrable", deferrable)
        self.wait_for_completion = flag("wait_for_completion", wait_for_completion)
        self.durable = flag("durable", durable)
        self.poll_interval = poll_interval
        self.reconnect_timeout = reconnect_timeout
        self.job_id = job_id
        self.name = name
        self.cache = cache and as_text(cache)[0]
        self.progress = flag("progress", progress)
        # Each run option is in the signature too, where default_args and partial() look for it.
        names = (name for name in FLAGS if name not in _OWN_OPTIONS)
        self.run_options = {name: arguments[name] for name in names if arguments[name] is not None}
        # A bad option fails now, and not when the task first runs.
        Options(**self.run_options, cache=cache)
        self._execution: Execution | None = None

    def __setattr__(self, key: str, value: Any) -> None:
        # Rendering assigns a field again. A mapped operator has no other hook before it is shown.
        if key in self.template_fields and key in vars(self):
            templates.mask_urls(value)
        super().__setattr__(key, value)

    def build_job(self, context: Context) -> Job:
        """The job, with its templates filled in."""
        if isinstance(self.job, Job):
            return templates.put_back(self.job, self.paths)
        return self.job(**self.parameters)

    def built_job(self, context: Context) -> Job:
        """``build_job``, in which whatever runs at once uses the task's cluster and connections."""
        from mr_dag.airflow import storage
        from mr_dag.airflow.hook import DaskHook

        hook = self.dask_conn_id and DaskHook(self.dask_conn_id)
        defaults = JobDefaults(
            functools.cache(lambda: hook.get_conn() if hook else None),
            self.run_options["local"],
            lambda paths: storage.resolve(paths, self.storage_conn_id),
        )
        with defaults.applied():
            return self.build_job(context)

    def execute(self, context: Context) -> dict[str, Any]:
        if "mr_dag.api.submit" not in sys.modules:
            from mr_dag.cluster.client.importing import collector_paused

            with collector_paused(ends_soon=True):
                import mr_dag.airflow.execution
                import mr_dag.api.submit  # noqa: F401
        from mr_dag.airflow.task_cluster import task_cluster

        with task_cluster(self, context, resumed=False):
            job = self._checked_job(context)
            return self._begin(context).start(job)

    def replay(self, context: Context, record: str, pdb: bool = False) -> None:
        """Run one record of this task's job in this process."""
        job = self._checked_job(context)
        self._begin(context).with_credentials(job).replay(record, pdb)

    def _checked_job(self, context: Context) -> Job:
        from mr_dag.airflow import unrendered

        job = require_job(self.built_job(context))
        macros = dag.user_defined_macros if (dag := self.get_dag()) else None
        variables = {*Context.__annotations__, *context, *(macros or ())}
        unrendered.refuse_in_functions(self.job if isinstance(self.job, Job) else job, variables)
        if not isinstance(self.job, Job):
            unrendered.refuse_in_fields(job, variables)
            job = templates.unwrap_literals(job)
        return job

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        from mr_dag.airflow.task_cluster import task_cluster

        # Airflow also comes here when the trigger itself has failed, and the job is still running.
        with task_cluster(self, context, resumed=True), self._begin(context).resumed():
            return super().resume_execution(next_method, next_kwargs, context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        assert self._execution is not None
        return self._execution.complete(event)

    def on_kill(self) -> None:
        """Runs in a signal handler, between any two steps of ``execute``, so it only asks."""
        self.stop_asked = True
        if self._execution is not None:
            self._execution.stop_asked = True

    @property
    def leaves_job(self) -> bool:
        """This try has failed, and has left its job running for the next."""
        return self._execution is not None and self._execution.leaves_job

    @property
    def status_page(self) -> str:
        return self._execution.xcom.page if self._execution else ""

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        return self._execution and self._execution.lineage()

    def _begin(self, context: Context) -> Execution:
        from mr_dag.airflow.execution import Execution

        self._execution = Execution(self, context)
        self._execution.stop_asked = self.stop_asked
        return self._execution


def _worker_range(workers: Any) -> tuple[int, int]:
    match (workers, workers) if type(workers) is int else workers:
        case [int(least), int(most)] if 0 <= least <= most and most > 0:
            return least, most
    raise ValueError(f"workers must be a count above 0 or a pair (least, most), not {workers!r}")


def require_job(job: object) -> Job:
    if not isinstance(job, Job):
        raise TypeError(
            f"expected a Job, as write_text() and the other sinks return, not {type(job).__name__}"
        )
    return job
