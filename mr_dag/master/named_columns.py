"""Fail a job if a step names a column that none of its input rows has.

One task cannot decide this, since the column may appear only in the rows of another task.
"""

from mr_dag.master.state import StageState
from mr_dag.protocol.reports import Failure


def find_missing_column(stage: StageState) -> Failure | None:
    """Return the failure once every task of ``stage`` has reported, before any reader starts."""
    if not stage.complete:
        return None
    reports = (task.result for task in stage.tasks if task.result)
    columns = {column for report in reports for column in report.named_columns}
    present = {(column.step, column.name) for column in columns if column.is_present}
    if not (missing := {(column.step, column.name) for column in columns} - present):
        return None
    step, name = min(missing)
    location = f"stage {stage.index}: {stage.spec.name}"
    message = f"There is no column {name!r} in any input row of {step}, in {location}"
    return Failure("fatal", "MissingColumnError", stage.job.masker.text(message))
