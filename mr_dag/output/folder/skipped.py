"""The file of skipped records that is published beside the parts."""

import json
import uuid
from collections.abc import Sequence

import msgspec

from mr_dag.output.filesystems.base import OutputFileSystem, staging_path
from mr_dag.output.folder.metadata import SKIPPED, Claim, CommittedJob, Move
from mr_dag.output.formats.compression import borrowed
from mr_dag.protocol.reports import Skipped


def stage_skipped(
    fs: OutputFileSystem, claim: Claim, skipped: Sequence[Skipped], whole: bool
) -> Move:
    """Its name has no ending, so that no ``*.jsonl`` pattern takes it for data."""
    final = SKIPPED if whole and not claim.name_suffix else f"{SKIPPED}-{claim.token}"
    staged = staging_path(claim.staging_dir, f"skipped-{uuid.uuid4().hex}.staged")
    with fs.spool(staged) as file:
        with borrowed(file, "wb") as lines:
            for record in skipped:
                lines.write(json.dumps(msgspec.structs.asdict(record)).encode() + b"\n")
        return Move(staged, final, fs.stage(file, staged, final))


def load_skipped(fs: OutputFileSystem, job: CommittedJob) -> tuple[Skipped, ...]:
    found = fs.read(job.skipped[0]) if job.skipped else None
    return tuple(Skipped(**json.loads(line)) for line in found.data.splitlines()) if found else ()
