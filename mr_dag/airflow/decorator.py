"""``@task.mapreduce``: a task whose function returns the job to run."""

from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import DecoratedOperator, TaskDecorator, task_decorator_factory

from mr_dag.airflow.operator import MapReduceOperator


class _MapReduceDecoratedOperator(DecoratedOperator, MapReduceOperator):
    custom_operator_name = "@task.mapreduce"
    template_fields: Sequence[str] = (
        *DecoratedOperator.template_fields,
        *MapReduceOperator.template_fields,
    )
    shallow_copy_attrs: Sequence[str] = ("python_callable", "job")

    def __init__(self, *, python_callable: Callable[..., Any], **kwargs: Any) -> None:
        super().__init__(
            python_callable=python_callable, kwargs_to_upstream={"job": python_callable}, **kwargs
        )

    def build_job(self, context: Context) -> Any:
        keywords = self.determine_kwargs({**context, **self.op_kwargs})
        return self.python_callable(*self.op_args, **keywords)


def mapreduce_task(
    python_callable: Callable[..., Any] | None = None,
    multiple_outputs: bool | None = True,
    **kwargs: Any,
) -> TaskDecorator:
    """Takes the arguments of ``MapReduceOperator``, but for ``job`` and ``parameters``."""
    return task_decorator_factory(
        python_callable=python_callable,
        # From None, Airflow would infer it from the function's annotation, which is a job's.
        multiple_outputs=multiple_outputs is not False,
        decorated_operator_class=_MapReduceDecoratedOperator,
        **kwargs,
    )
