"""A job's function persists where the command runs the job."""

import shlex

JOB = """
import mr_dag as mr

def job(bad=-1):
    numbers = mr.from_items(range(9)).sort().persist()
    total = numbers.count()
    return numbers.map(lambda n: total // (n - bad) and n).write_text("out")
"""


def test_run(invoke, output, folder, cluster):
    (folder / "job.py").write_text(JOB)
    for where in (["--local"], ["--scheduler", cluster.address]):
        failed = invoke("run", "job.py", "--param", "bad=7", "--max-attempts", "1", *where)
        (command,) = [line for line in failed.stderr.splitlines() if "mr-dag replay" in line]
        replayed = invoke(*shlex.split(command.partition("mr-dag ")[2]))
        assert "ZeroDivisionError" in replayed.stderr
    assert invoke("run", "job.py", "--scheduler", cluster.address).exit_code == 0
    assert output() == list("012345678")
