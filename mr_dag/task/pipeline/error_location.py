"""Say which of the user's functions failed in a fused loop, and how."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from mr_dag.errors import UserCodeError
from mr_dag.nodes import name_of
from mr_dag.records.fields import ROW_KINDS
from mr_dag.task.failures import describe
from mr_dag.task.pipeline import codegen
from mr_dag.task.pipeline.column_picker import ColumnPicker
from mr_dag.task.program import Step


def explained(
    error: BaseException,
    step_index: int,
    steps: Sequence[Step],
    last: tuple[str, Callable[[Any], Any] | None],
) -> tuple[BaseException, str]:
    """The error to show, and who raised it. ``last`` names the function of ``codegen.LAST``."""
    if step_index == codegen.PAIR:
        error = UserCodeError(f"it must yield (key, value) pairs ({describe(error)})")
    role, function = (
        last if step_index == codegen.LAST or not steps else steps[max(step_index, -1)][:2]
    )
    noun = role if role in ("mapper", "reducer") else f"{role} function"
    who = f"the {noun} {name_of(function)}"
    if step_index == codegen.COPY:
        return error, f"keeping the output of {who}" if steps else "keeping the output"
    if isinstance(function, itemgetter | ColumnPicker) and isinstance(error, TypeError | KeyError):
        missing = isinstance(error, KeyError)
        why = (
            f"there is no column {error}" if missing else f"only {ROW_KINDS} has columns ({error})"
        )
        return UserCodeError(why), f"reading {name_of(function)}"
    return error, who
