"""The files of ``-files``: read by the submitter, and laid out in each program's folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from mr_dag.storage.paths import is_url, redacted
from mr_dag.streaming.options import UsageError

MAX_SHIPPED = 256 << 20


def read_shipped(specs: Sequence[str]) -> dict[str, bytes]:
    """Each file's content by its name in the task's folder. ``path#name`` gives another name."""
    shipped: dict[str, bytes] = {}
    room = MAX_SHIPPED
    for spec in specs:
        location, _, alias = spec.partition("#")
        if is_url(location):
            raise UsageError(f"-files {redacted(location)}: only local files are shipped")
        root = Path(os.path.abspath(location.removeprefix("file://")))
        name = alias or root.name
        if not location or not root.exists():
            raise UsageError(f"-files: {location!r} does not exist")
        if "/" in name or name in ("", ".", ".."):
            raise UsageError(f"-files {spec}: {name!r} is not a plain file name")
        for path in filter(Path.is_file, [root, *sorted(root.rglob("*"))]):
            if (room := room - path.stat().st_size) < 0:
                raise UsageError(f"-files are limited to {MAX_SHIPPED >> 20} MiB in all")
            content = path.read_bytes()
            if shipped.setdefault(str(name / path.relative_to(root)), content) != content:
                raise UsageError(f"-files: two files are named {name}")
    return shipped


def lay_out(shipped: dict[str, bytes], folder: str) -> None:
    for name, content in shipped.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o700)  # Hadoop runs a shipped script whether or not it was executable.
