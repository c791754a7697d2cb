"""The master's checkpoints, kept in the job's staging folder."""

from mr_dag.output.filesystems.base import OutputFileSystem, staging_path
from mr_dag.output.folder import metadata
from mr_dag.output.folder.metadata import Claim, Journal

_PREFIX = "journal-"


def save(fs: OutputFileSystem, job_id: str, claim: Claim, checkpoint: bytes) -> None:
    # One file for each epoch, so that an old master never overwrites a new one's.
    data = metadata.encode(Journal(job_id=job_id, epoch=claim.epoch, master=checkpoint))
    fs.write(staging_path(claim.staging_dir, f"{_PREFIX}{claim.epoch}"), data)


def load(fs: OutputFileSystem, staging_dir: str) -> bytes | None:
    """The last checkpoint of the highest epoch."""
    prefix = staging_path(staging_dir, _PREFIX)
    names = [name for name in fs.files(staging_path(staging_dir)) if name.startswith(prefix)]
    name = max(names, key=lambda name: int(name.removeprefix(prefix)), default=None)
    if name is None or (found := fs.read(name)) is None:
        return None
    return metadata.decode(found.data, Journal, fs.url(name)).master
