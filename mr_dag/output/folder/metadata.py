"""The versioned JSON that mr_dag keeps in an output folder: manifest, commit log and journal."""

import posixpath
from typing import Annotated, BinaryIO, ClassVar, Literal

import msgspec
from msgspec import Meta, Struct, field

from mr_dag.errors import OutputError
from mr_dag.output.formats.part_schemas import Columns, Layout

MANIFEST = "_MANIFEST"
#: A copy of the manifest, which Spark empties when it appends. An older output has only this.
SUCCESS = "_SUCCESS"
SKIPPED = "_SKIPPED"
WORK_DIR = "_mr_dag"
#: The commit log.
LEDGER = f"{WORK_DIR}/ledger"

#: These names are moved and deleted, so a damaged document must not lead out of the folder.
Name = Annotated[str, Meta(pattern=r"\A(?!/)(?!(?:[^/]*/)*\.\.?(?:/|\Z))[^\0]+\Z")]
Token = Annotated[str, Meta(pattern=r"\A[0-9a-f]+\Z")]


class Document(Struct, kw_only=True):
    readable_versions: ClassVar[tuple[int, ...]] = (1,)

    mr_dag: bool = True
    version: int = 1


class CommittedJob(Struct):
    """The result of an append, or of another job none of whose partitions has been replaced."""

    epoch: int
    fingerprint: str
    token: Token
    #: The partition folders that it wrote.
    partitions: list[str]
    skipped: list[Name]
    counters: dict[str, int | float | None]
    slots: int | None = None
    #: Its parts. An older manifest has none, since each partition then had one writer.
    files: list[Name] | None = None
    appended: bool = False
    side_files: str = ""


class Manifest(Document, kw_only=True):
    #: Version 2 is that of a folder with appends, whose jobs an earlier mr_dag would forget.
    readable_versions: ClassVar[tuple[int, ...]] = (1, 2)

    job_id: str
    epoch: int
    fingerprint: str
    format: str
    partition_by: tuple[str, ...]
    files: list[Name]
    skipped: list[Name]
    #: Those of ``files`` and ``skipped`` that earlier jobs wrote.
    kept: list[Name]
    #: A counter that is not finite is saved as null.
    counters: dict[str, int | float | None]
    layout: Layout | None
    #: The tokens of the claims that last committed here, newest first.
    commits: Annotated[list[Token], Meta(min_length=1)]
    earlier_jobs: dict[str, CommittedJob] = {}
    slots: int | None = None
    appended: bool = False
    #: What the commit found that the job's owner should know.
    advice: list[str] = []
    #: From ``side_files.summarize``.
    side_files: str = ""

    @property
    def written(self) -> list[str]:
        """The data files of this job alone."""
        kept = set(self.kept)
        return [name for name in self.files if name not in kept]

    @property
    def jobs(self) -> dict[str, CommittedJob]:
        """By job id: ``earlier_jobs``, and the job that wrote this manifest."""
        if not self.job_id:
            return self.earlier_jobs
        partitions = sorted(set(map(posixpath.dirname, self.written)))
        skipped = sorted(set(self.skipped) - set(self.kept))
        last = CommittedJob(
            self.epoch,
            self.fingerprint,
            self.commits[0],
            partitions,
            skipped,
            self.counters,
            self.slots,
            self.written,
            self.appended,
            self.side_files,
        )
        return {**self.earlier_jobs, self.job_id: last}

    def files_of(self, job: CommittedJob) -> list[str]:
        if job.files is not None:
            return job.files
        partitions = set(job.partitions)
        return [name for name in self.files if posixpath.dirname(name) in partitions]


class Claim(Struct):
    """A job's claim on the folder."""

    epoch: int
    fingerprint: str
    #: New with each epoch. Only its holder may commit.
    token: Token
    #: Names the staging folder, which a resumed job keeps.
    staging_dir: Token = field(name="stage")
    #: Added to the names of parts, where they must differ from an earlier job's.
    name_suffix: str = field(name="tag")
    claimed: float
    #: How many folders, from the output folder upward, the claim has made.
    levels_made: int = field(default=0, name="made")
    #: The partition folders that jobs submitted after this one have committed.
    overtaken: list[str] = []
    #: The size of the cluster that the job was planned for. Only the same splits can be resumed.
    slots: int | None = None
    #: The folder holds a table with no manifest, which may be read while the job runs.
    adopts: bool = False


class Move(Struct, array_like=True):
    """A staged file, and the name under which it is published."""

    staged: Name
    final: Name
    #: What the file system needs to publish it.
    receipt: str = ""
    #: It must be rewritten first, to have the columns of the other parts.
    narrow: bool = False


class PendingCommit(Struct):
    """All that anyone needs to finish a commit or to undo it."""

    #: ``placing`` may become either of the others. ``sealed`` is the point of no return.
    phase: Literal["placing", "sealed", "undoing"]
    staging_dir: Token = field(name="stage")
    moves: list[Move]
    #: The files of the earlier output that go.
    replaced: list[Name]
    #: The file system's version of the earlier ``_SUCCESS``, if there is one.
    earlier_success: str | None = field(name="follows")
    #: It replaces the whole folder, and so ends every other claim.
    whole: bool
    manifest: Manifest
    #: When it began, or ``None`` in a log of version 1.
    begun: float | None = None

    def conform(self, source: BinaryIO, target: BinaryIO) -> None:
        """Copy a ``narrow`` part into the layout of all the parts."""
        assert isinstance(self.manifest.layout, Columns)
        self.manifest.layout.conform(source, target)


class CommitLog(Document, kw_only=True):
    """Who may write the folder, and the commit that is under way."""

    readable_versions: ClassVar[tuple[int, ...]] = (1, 2)

    #: An mr_dag that knows only version 1 would finish a commit without writing ``MANIFEST``.
    version: int = 2
    #: New with each change, so that a compare-and-swap never takes a later log for an earlier one.
    revision: str = ""
    #: In the order in which the jobs were submitted.
    claims: dict[str, Claim] = {}
    commit: PendingCommit | None = None

    def has_claim(self, job_id: str, token: str) -> bool:
        return job_id in self.claims and self.claims[job_id].token == token


class Journal(Document, kw_only=True):
    job_id: str
    epoch: int
    #: The master's own checkpoint.
    master: bytes


class _Header(Struct):
    version: object = None


def encode(document: Document) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def decode[D: Document](data: bytes, kind: type[D], where: str) -> D:
    try:
        version = msgspec.json.decode(data, type=_Header).version
        if version not in kind.readable_versions:
            raise OutputError(
                f"{where} has format version {version}, and this mr_dag reads up to version "
                f"{max(kind.readable_versions)}"
            )
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise OutputError(f"{where} is damaged: {error}") from None
