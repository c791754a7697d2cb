"""What the provider offers, as Airflow's provider manager reads it."""

from typing import Any

#: Airflow hides a field whose name holds ``private_key`` in its UI and API.
TLS_FIELDS = {
    "tls_ca": "TLS CA certificate",
    "tls_cert": "TLS client certificate",
    "tls_private_key": "TLS client key",
}


def get_provider_info() -> dict[str, Any]:
    text = {"type": ["string", "null"]}
    fields = {
        name: {
            "label": label,
            "description": "PEM text, or the path of a PEM file",
            "schema": {**text, "format": "multiline"},
        }
        for name, label in TLS_FIELDS.items()
    }
    fields["dashboard_url"] = {
        "label": "Dashboard URL",
        "description": "Dask's dashboard as a browser reaches it, for links to jobs",
        "schema": text,
    }
    fields["gateway_url"] = {
        "label": "Gateway URL",
        "description": "A dask-gateway server, in place of a scheduler's host",
        "schema": text,
    }
    fields["gateway_proxy"] = {
        "label": "Gateway proxy",
        "description": "host:port of its scheduler proxy, if that is not the URL's",
        "schema": text,
    }
    return {
        "package-name": "mr-dag",
        "name": "mr_dag",
        "description": "MapReduce on Dask",
        "connection-types": [
            {
                "connection-type": "dask",
                "hook-class-name": "mr_dag.airflow.hook.DaskHook",
                "hook-name": "Dask",
                "conn-fields": fields,
                "ui-field-behaviour": {
                    "hidden-fields": ["schema"],
                    "relabeling": {
                        "host": "Scheduler host",
                        "login": "Gateway user",
                        "password": "Gateway password or JupyterHub token",
                    },
                    "placeholders": {"port": "8786"},
                },
            }
        ],
        "extra-links": ["mr_dag.airflow.link.StatusPageLink"],
        "task-decorators": [
            {"name": "mapreduce", "class-name": "mr_dag.airflow.decorator.mapreduce_task"}
        ],
    }
