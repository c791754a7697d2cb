"""Start each engine on all of the machine's cores, and run a case on it."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import psutil

from benchmarks.speed.as_task import airflow_on
from benchmarks.speed.cases import FLOOR
from tests.cluster.processes import CHECKOUT, DaskProcesses

CORES = os.cpu_count()
MEMORY_GB = 16
SPARK = {
    "spark.driver.memory": f"{MEMORY_GB // 2}g",
    "spark.python.worker.memory": f"{MEMORY_GB // 2 // CORES}g",
    "spark.sql.shuffle.partitions": str(CORES * 4),
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
}
os.environ |= {
    "PYSPARK_PYTHON": sys.executable,
    "PYTHONPATH": str(CHECKOUT),
    "SPARK_LOCAL_IP": "127.0.0.1",
    # Daft and Ray would report their use to their makers.
    "DO_NOT_TRACK": "true",
    "DAFT_ANALYTICS_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DAFT_PROGRESS_BAR": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}

WORD_COUNT = """
def words(line):
    for word in line.split():
        yield word, 1
"""
OUR_JOB = f"""{WORD_COUNT}
import sys
import mr_dag as mr

def job(source, output):
    return mr.read_text(source).map_reduce(words, mr.sum).write_text(output)

if __name__ == "__main__":
    job(*sys.argv[1:]).run()
"""
ANY_JOB = "from benchmarks.speed.cases import job_of as job"
SPARK_JOB = f"""{WORD_COUNT}
import operator, sys
from pyspark import SparkConf, SparkContext

context = SparkContext("local[*]", conf=SparkConf().setAll({list(SPARK.items())!r}))
counts = context.textFile(sys.argv[1]).flatMap(words).reduceByKey(operator.add)
counts.map(lambda pair: f"{{pair[0]}}\\t{{pair[1]}}").saveAsTextFile(sys.argv[2])
"""


def cluster(folder, hosts, threads=1):
    return DaskProcesses(
        folder, hosts=hosts, threads=threads, memory=f"{MEMORY_GB // len(hosts)}GB"
    )


def run_options(case, folder):
    return {"cache": folder / "cache"} if case.cached else {}


@contextmanager
def mr_dag(folder, hosts, threads=1):
    with cluster(folder, hosts, threads) as processes, processes.client.as_current():
        yield lambda case, *paths: case.form.mr_dag(*paths).run(**run_options(case, folder))


@contextmanager
def dask(folder, method):
    with cluster(folder, ["host"] * CORES) as processes, processes.client.as_current():
        yield lambda case, *paths: getattr(case.form, method)(*paths)


@contextmanager
def spark(folder, method):
    with spark_session(folder) as session:
        yield lambda case, *paths: getattr(case.form, method)(session, *paths)


@contextmanager
def spark_session(folder, master="local[*]"):
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    settings = SPARK | {"spark.local.dir": str(folder)}
    with SparkSession.builder.master(master).config(map=settings).getOrCreate() as session:
        yield session
    # The JVM ends when its standard input does. It must not count towards the next engine's memory.
    SparkContext._gateway.shutdown()
    SparkContext._gateway.proc.communicate()
    SparkContext._gateway = SparkContext._jvm = None


@contextmanager
def duckdb(folder):
    import duckdb

    with duckdb.connect(config={"temp_directory": str(folder)}) as connection:
        connection.execute("SET enable_progress_bar = false")
        yield lambda case, *paths: case.form.duckdb(connection, *paths)


@contextmanager
def daft(folder):
    from benchmarks.speed import daft_forms

    yield lambda case, *paths: daft_forms.run(case.form, *paths)


@contextmanager
def ray_data(folder):
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        sys.exit("Ray runs only in a network namespace that has nothing but loopback")
    os.environ["HOME"] = str(folder)  # Ray keeps a token there.
    import ray

    from benchmarks.speed import ray_forms

    with ray.init(
        "local",
        num_cpus=CORES,
        object_store_memory=MEMORY_GB // 2 * 10**9,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(folder),
    ):
        yield lambda case, *paths: ray_forms.run(case.form, *paths)


@contextmanager
def floor(folder):
    from benchmarks.speed import floors

    # The groups that a floor keeps in memory would make each collection slow.
    gc.disable()
    yield lambda case, *paths: floors.run(case.form, floors.Clock(), *paths) / CORES


@contextmanager
def script(folder, text):
    """A whole process, for word count only."""
    (folder / "job.py").write_text(text)
    yield lambda case, *paths: run_command(sys.executable, folder / "job.py", *paths)


@contextmanager
def cold_command_line(folder):
    (folder / "job.py").write_text(OUR_JOB)
    yield lambda case, source, output: mr_dag_run(
        folder / "job.py", f"source={source}", f"output={output}"
    )


@contextmanager
def command_line(folder):
    (folder / "job.py").write_text(ANY_JOB)
    with cluster(folder, ["host"] * CORES) as processes:

        def run(case, *paths):
            options = {"scheduler": processes.address} | run_options(case, folder)
            flags = [f"--{name}={value}" for name, value in options.items()]
            params = f"case={case.name}", *(f"paths={path}" for path in paths)
            mr_dag_run(folder / "job.py", *params, flags=flags)

        yield run


@contextmanager
def operator(folder):
    with (
        cluster(folder, ["host"] * CORES) as processes,
        airflow_on(processes.address, folder) as run,
    ):
        yield run


def mr_dag_run(file, *params, flags=()):
    command = os.path.join(os.path.dirname(sys.executable), "mr-dag"), "run", file
    run_command(*command, *flags, *(f"--param={param}" for param in params))


def run_command(*command):
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


#: Each gives a function that runs a case. It returns a float if it has timed the run itself.
ENGINES = {
    "mr_dag": partial(mr_dag, hosts=["host"] * CORES),
    "mr_dag, two hosts": partial(mr_dag, hosts=[f"host-{n % 2}" for n in range(CORES)]),
    "mr_dag, two threads": partial(mr_dag, hosts=["host"], threads=CORES),
    "mr-dag run": command_line,
    "operator": operator,
    "mr_dag, cold": partial(script, text=OUR_JOB),
    "mr-dag run, cold": cold_command_line,
    "Daft": daft,
    "PySpark RDD": partial(spark, method="rdd"),
    "Spark SQL": partial(spark, method="sql"),
    "PySpark, cold": partial(script, text=SPARK_JOB),
    "dask.bag": partial(dask, method="bag"),
    "dask.dataframe": partial(dask, method="frame"),
    "DuckDB": duckdb,
    "Ray Data": ray_data,
    FLOOR: floor,
}
