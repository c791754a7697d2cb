"""The second run of a job that reads the table or folder that it writes.

Its commit has changed its input, and so its fingerprint cannot tell whether it has committed.
"""

import logging

from mr_dag.errors import OutputError
from mr_dag.output.base import Destination, SetupRequest

logger = logging.getLogger("mr_dag")


def is_done_reading_itself(
    destination: Destination, request: SetupRequest, is_same_job: bool, replaces_rows: bool
) -> bool:
    """Whether the earlier commit stands for this run. Raises if running would lose its rows.

    A cleared Airflow task is not the same job, but would replace the rows that it has appended.
    """
    if is_same_job and request.output:
        raise OutputError(
            f"this job id has committed to {destination.location()}, which the job also reads, so "
            "its other outputs would now be made from other input. Nothing was written; give new "
            "work a new job_id"
        )
    if is_same_job:
        logger.warning(
            "This job id has committed to %s, which the job also reads, so it is not run again.",
            destination.location(),
        )
    elif replaces_rows:
        raise OutputError(
            f"this task has appended to {destination.location()} before, and would now read the "
            'rows that it is to replace; run it under a new job_id, or use a table\'s mode="merge"'
        )
    return is_same_job
