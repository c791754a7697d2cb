"""How a table remembers a job: by hashes in its log, and in the names of the job's files."""

import json
from typing import Any

import xxhash

from mr_dag.output import side_files
from mr_dag.protocol.status import Outcome
from mr_dag.tables.base import DataFile, JobRecord, Snapshot


def digest(*parts: object) -> int:
    """It fits a signed 64-bit number."""
    return xxhash.xxh3_64_intdigest(repr(parts).encode()) >> 1


def key_of(job_id: str) -> str:
    return f"{digest(job_id):016x}"


def part_name(task: int, record: JobRecord) -> str:
    return f"part-{task:05d}-{record.tag:016x}-{record.epoch:x}"


def files_of(snapshot: Snapshot, record: JobRecord) -> list[DataFile]:
    """Those of a job's files that the table still has."""
    tag = f"-{record.tag:016x}-"
    return [file for file in snapshot.files() if tag in file.url.rpartition("/")[2]]


def details(job_id: str, record: JobRecord, slots: int | None, outcome: Outcome) -> str:
    found = {"job_id": job_id, "epoch": record.epoch, "tag": f"{record.tag:016x}", "slots": slots}
    read = side_files.summarize(outcome.side_files)
    return json.dumps({**found, "counters": dict(outcome.counters), "side_files": read})


def details_of(snapshot: Snapshot, record: JobRecord) -> dict[str, Any]:
    """Empty, once the commit has left the table's history."""
    entries = map(json.loads, snapshot.history())
    return next((each for each in entries if each["tag"] == f"{record.tag:016x}"), {})
