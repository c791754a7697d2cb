"""Tell whether a local file or folder is what it was, on this host or on another."""

import os
import stat
from collections.abc import Iterable
from functools import lru_cache

from xxhash import xxh3_128, xxh3_128_hexdigest

ABSENT = "absent"
#: A larger file counts by its size and times, and is not read.
MOST_DIGESTED = 256 << 20


def version_of(path: str) -> str:
    """A digest of a file's bytes, or of the names in a folder."""
    try:
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            return xxh3_128_hexdigest(b"/".join(sorted(os.listdir(os.fsencode(path)))))
        if not stat.S_ISREG(found.st_mode):
            return "special"  # Reading a pipe would take its bytes from the user's code.
        stamp = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        return stamp if found.st_size > MOST_DIGESTED else _digest(path, stamp)
    except OSError, ValueError:
        return ABSENT


def versions_of(paths: Iterable[str]) -> list[str]:
    return list(map(version_of, paths))


def agreed_versions(hosts: Iterable[list[str]]) -> list[str]:
    """For each path, the version on the hosts that have it. It equals none if they differ."""
    found = (set(versions) - {ABSENT} for versions in zip(*hosts, strict=True))
    return [" or ".join(sorted(versions)) or ABSENT for versions in found]


@lru_cache(maxsize=1 << 14)
def _digest(path: str, stamp: str) -> str:
    digest = xxh3_128()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()
