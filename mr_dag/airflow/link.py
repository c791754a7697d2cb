"""The button that leads from a task instance to its job's page on the Dask dashboard."""

from typing import Any

from airflow.sdk import BaseOperatorLink


class StatusPageLink(BaseOperatorLink):
    name = "Job status"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Airflow asks the operator that has just run, and keeps the answer in XCom."""
        return str(getattr(operator, "status_page", ""))
