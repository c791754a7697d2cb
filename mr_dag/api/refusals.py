"""Tell the master of a job that was refused before it started, so that the page lists it."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mr_dag.api.options import Options
from mr_dag.errors import BY_NAME, ClusterError, Error
from mr_dag.plan.submission import Runner
from mr_dag.protocol.reports import Failure
from mr_dag.protocol.specs import JobSpec
from mr_dag.task.failures import clean

if TYPE_CHECKING:
    from mr_dag.api.submit import Action


@contextmanager
def listed_if_refused(action: Action, runner: Runner, options: Options) -> Iterator[None]:
    try:
        yield
    except ClusterError:
        raise  # There may be no master to tell.
    except Error as error:
        job_id, name = options.job_id or uuid.uuid4().hex[:12], clean(options.name or action.label)
        spec = JobSpec(
            job_id, time.time_ns() // 1000, name, "", (), secrets=action.secrets(options)
        )
        kind = next((name for name, kind in BY_NAME.items() if isinstance(error, kind)), "Error")
        with suppress(ClusterError):
            runner.refuse(spec, Failure("fatal", kind, clean(str(error))))
        raise
