"""Find out which conditional requests an S3 server honours, by trying them on a file of its own."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from mr_dag.errors import OutputError
from mr_dag.output.folder.metadata import WORK_DIR

PROBE = f"{WORK_DIR}/probe-"
_OTHER_ETAG = f'"{"0" * 32}"'


class Conditions(NamedTuple):
    #: Ceph's gateway answers 412 to an ``If-Match`` in the quotes with which it gave the ETag.
    quoted: bool
    #: Whether ``If-Match`` holds for a delete too.
    deletes: bool

    def if_match(self, etag: str) -> dict[str, str]:
        return {"IfMatch": etag if self.quoted else etag.strip('"')}


def error_code(error: OSError) -> str:
    """S3's own name for an error that s3fs has translated."""
    return str(getattr(error.__cause__, "response", {}).get("Error", {}).get("Code"))


def probe(request: Callable[..., dict[str, str] | None], location: str) -> Conditions:
    """``request(name, method, **arguments)`` gives ``None`` if the server refuses the condition."""
    # The file is only ever written empty, so its ETag is the same after a repeated request.
    name = PROBE + uuid.uuid4().hex

    def accepts(method: str = "put_object", **condition: str) -> bool:
        return request(name, method, **condition) is not None

    try:
        # After a lost reply, the repeat finds the file that the first try made.
        made = request(name, "put_object", IfNoneMatch="*") or request(name, "head_object")
        if not made or accepts(IfNoneMatch="*"):
            raise _unusable(location, "If-None-Match")
        forms = (Conditions(quoted, deletes=False) for quoted in (True, False))
        found = next((form for form in forms if accepts(**form.if_match(made["ETag"]))), None)
        if found is None or accepts(**found.if_match(_OTHER_ETAG)):
            raise _unusable(location, "If-Match")
        # A server that does not implement the header refuses the right ETag as well.
        deletes = not accepts("delete_object", **found.if_match(_OTHER_ETAG))
        deletes = deletes and accepts("delete_object", **found.if_match(made["ETag"]))
        return found._replace(deletes=deletes)
    finally:
        with suppress(OSError):  # An empty file that stays does no harm.
            request(name, "delete_object")


def _unusable(location: str, header: str) -> OutputError:
    return OutputError(
        f"cannot write {location}: its server does not honour {header} on PutObject, without which "
        "two jobs could damage each other's output. Upgrade the server, or write to another store"
    )
