"""The replay command that the page shows for a task of a DAG."""

import pytest

from tests.airflow.test_provider import python

DAG = """
from airflow.sdk import DAG, task
import mr_dag as mr

@task
def divisor():
    return 7

@task.mapreduce(local=True, max_attempts=1)
def divide(by, run_id=None):
    numbers = mr.from_items([1, 7], 1).map(lambda n: 1 / (n - by) if run_id else n)
    return numbers.write_text(__file__ + ".out")

with DAG("broken") as dag:
    divide(divisor())

if __name__ == "__main__":
    import shlex, subprocess, sys
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    run = dag.test()
    with create_session() as session:
        rows = session.scalars(XComModel.get_many(run_id=run.run_id, key="mr_dag_job"))
        (command,) = {row.value["status"]["replay"] for row in rows}
    done = subprocess.run([sys.executable, *shlex.split(command)[1:]], stderr=subprocess.STDOUT)
    print("replayed with", done.returncode, run.get_task_instance("divide").state)
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_command_rebuilds_the_job_from_the_runs_xcoms(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags/broken.py").write_text(DAG)
    python("-m", "airflow", "db", "migrate", home=tmp_path)
    printed = python(tmp_path / "dags/broken.py", home=tmp_path)
    assert "\nError: UserCodeError: " in printed
    assert "ZeroDivisionError" in printed.partition("\nError: UserCodeError: ")[2]
    assert "replayed with 1 failed" in printed
