"""``python -m mr_dag.airflow.replay``: run one record of a task instance's job in this process."""

import click

from mr_dag.airflow.internals import rendered_task
from mr_dag.airflow.operator import MapReduceOperator
from mr_dag.errors import Error
from mr_dag.protocol.record_id import RecordId


@click.command()
@click.argument("dag_id")
@click.argument("task_id")
@click.argument("run_id")
@click.argument("record")
@click.option("--map-index", type=int, default=-1, help="That of a mapped task.")
@click.option("--pdb", is_flag=True, help="Open the debugger where the record fails.")
def main(dag_id: str, task_id: str, run_id: str, record: str, map_index: int, pdb: bool) -> None:
    """Build the job as that run of the task did, and run one record or key of it.

    It needs Airflow's configuration and database, as `airflow tasks render` does. The task's state
    and the job's output stay as they are.
    """
    try:
        RecordId.parse(record)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="RECORD") from None
    with rendered_task(dag_id, task_id, run_id, map_index) as context:
        operator = context["task"]
        if not isinstance(operator, MapReduceOperator):
            raise click.UsageError(f"The task {task_id} runs no mr_dag job.")
        try:
            operator.replay(context, record, pdb)
        except Error as error:
            from mr_dag.airflow.task_state import masked

            said = f"{type(error).__name__}: {error}\n{error.remote_traceback}"
            raise click.ClickException(masked(said.rstrip())) from None
    click.echo("The record ran without an error.", err=True)


if __name__ == "__main__":
    main()
