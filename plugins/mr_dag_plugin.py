"""Copy this file into Airflow's plugins folder where mr_dag is on the path but not installed.

An installed mr_dag registers its plugin through an entry point, and Airflow records an import error
for a second registration, so this file then exports nothing.
"""

from importlib.metadata import entry_points

if not entry_points(group="airflow.plugins", name="mr_dag"):
    from mr_dag.airflow.plugin import MapReducePlugin  # noqa: F401
