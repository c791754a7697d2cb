"""Where the example DAGs run their jobs and keep their files."""

import os
from pathlib import Path

#: A ``dask`` connection. With none, each job runs on a cluster embedded in its task.
CONN_ID = os.environ.get("MR_DAG_CONN_ID")

#: A folder that the tasks and the Dask workers all see.
DATA = os.environ.get("MR_DAG_DATA") or str(
    Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "data").expanduser()
)
