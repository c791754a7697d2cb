"""Turn the id of an Airflow connection into the URI of its database."""

from urllib.parse import quote, urlencode

from airflow.sdk import Connection
from airflow.sdk.log import mask_secret

from mr_dag.api import secrets
from mr_dag.storage.sql.uri import SQLITE, is_connection_id

#: Extras that only set up Airflow's own hook.
_FOR_THE_HOOK = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query", "dialect", "placeholder")


def uri_for(given: str) -> str:
    uri = _of_connection(Connection.get(given)) if is_connection_id(given) else given
    for secret in filter(None, secrets.in_url(uri)):
        mask_secret(secret)
    return uri


def _of_connection(connection: Connection) -> str:
    if connection.conn_type == "sqlite" and connection.host:
        return SQLITE + connection.host
    if connection.conn_type != "postgres":
        raise ValueError(
            f"the connection {connection.conn_id!r} has the type {connection.conn_type!r}; "
            "give one of the type postgres, or sqlite with its file as the host"
        )
    login, password, host, database = (
        quote(part or "", safe="")
        for part in (connection.login, connection.password, connection.host, connection.schema)
    )
    user = f"{login}:{password}@" if password else f"{login}@" if login else ""
    port = f":{connection.port}" if connection.port else ""
    # The driver refuses an extra that it does not know, such as ``iam``, so none is ignored.
    extras = {k: v for k, v in connection.extra_dejson.items() if k not in _FOR_THE_HOOK}
    query = f"?{urlencode(extras, quote_via=quote)}" if extras else ""
    return f"postgresql://{user}{host}{port}/{database}{query}"
