"""In a slot: take a task's output from the cache, or run the task and put its output there.

A task's key is a digest of its stage's code and its input. The input is a split, or the digests of
the map outputs that it reads, so a change anywhere before it changes the key. What only running
shows, such as the files that the code opens, is in the entry, and is compared before each reuse.
"""

import logging
import math
import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec.structs import replace

from mr_dag.cache import outputs, packages
from mr_dag.cache.store import Damaged, Header, Store
from mr_dag.master.masking import Masker
from mr_dag.operators.source_sink import SourceInput
from mr_dag.protocol.counters import INPUT_BYTES, REUSED_BYTES, REUSED_TASKS
from mr_dag.protocol.reports import REUSED, Success
from mr_dag.storage.file_versions import version_of
from mr_dag.storage.paths import redacted
from mr_dag.task import side_files
from mr_dag.task.context import TaskContext
from mr_dag.task.failures import clean
from mr_dag.task.program import TaskCache
from mr_dag.task.side_files import SideFiles

logger = logging.getLogger("mr_dag")
UNVERSIONED = "its source cannot tell when the input changes"


@dataclass(frozen=True)
class StageCode:
    """What the cache knows of the code of a stage, or of one branch of a union's."""

    name: str
    #: Empty if the stage is never cached.
    digest: str
    #: Why a task has no entry.
    reason: str
    tasks: int = 0
    #: As in ``shipping.identity``.
    names: tuple[str, ...] = field(default=(), repr=False)
    variables: tuple[str, ...] = ()

    def key(self, input: object) -> str:
        return sha256(f"{self.digest} {input}".encode()).hexdigest()[:32]

    def variables_here(self) -> dict[str, str]:
        """Only digests, since a variable may hold a secret."""
        return {name: self.key(ascii(os.environ.get(name))) for name in self.variables}

    def objection(self, header: Header, max_bad_records: float | None) -> str:
        """Why an entry does not hold on this host, or ``""``. ``None`` is a limit not yet known."""
        if header.directory and header.directory != os.getcwd():
            return "the working directory changed"
        for path in {*header.files, *side_files.existing(self.names)}:
            if version_of(path) != header.files.get(path):
                return f"the file {path} changed"
        for kind, then, now in (
            ("package", header.packages, packages.installed()),
            ("environment variable", header.variables, self.variables_here()),
        ):
            for name, version in then.items():
                if now.get(name) != version:
                    return f"the {kind} {name} changed"
        if header.trimmed and max_bad_records:
            return "max_bad_records needs whole rows"
        most = math.inf if max_bad_records is None or 0 < max_bad_records < 1 else max_bad_records
        if len(header.report.skipped) > most:
            return "it skipped more records than max_bad_records now allows"
        return ""


@dataclass(frozen=True)
class Cache(TaskCache):
    store: Store
    #: By stage and branch. A stage that only moves rows about has none.
    code: Mapping[tuple[int, int], StageCode]
    secrets: tuple[str, ...] = field(repr=False)

    def run(self, context: TaskContext, record: SideFiles, task: Callable[[], Success]) -> Success:
        code = self.code.get((context.id.stage, context.assignment.launch.branch))
        if code is None:
            return task()
        if not code.digest or not (input := _input(context)):
            return _labelled(task(), UNVERSIONED if code.digest else code.reason)
        context.path.parent.mkdir(parents=True, exist_ok=True)
        context.cleanup.callback(context.copy_path.unlink, missing_ok=True)
        key = code.key(input)
        found = self._restore(context, code, key)
        if isinstance(found, Success):
            return _labelled(found, REUSED)
        context.copy_path.unlink(missing_ok=True)
        context.copies_parts = True
        record.note_named(code.names)
        report = task()
        return _labelled(report, self._keep(context, code, key, report, record) or found)

    def _restore(self, context: TaskContext, code: StageCode, key: str) -> Success | str:
        """The task's report, or why it must run."""
        try:
            header, body = next(self.store.read(key), (None, ()))
            if header is None or header.place not in ("", _place(context, code)):
                return code.reason
            if objection := code.objection(header, context.program.max_bad_records):
                return objection
            with context.copy_path.open("wb") as file:
                for data in body:
                    file.write(data)
                    context.meter.beat()
        except Damaged:
            return "its entry was damaged"
        except OSError as error:
            logger.warning("The cache cannot be read: %s", redacted(str(error)))
            return "the cache cannot be read"
        if (report := outputs.restore(context, header)) is None:
            return "the columns of the output's table changed"
        with suppress(Exception):  # A cache that is read-only here is still of use.
            self.store.mark_used(key)
        return replace(report, side_files=header.files)

    def _keep(
        self, context: TaskContext, code: StageCode, key: str, report: Success, record: SideFiles
    ) -> str:
        """Store the task's output, or give the reason not to."""
        if unseen := record.unseen.get(context.id.stage):
            return unseen
        if len(record.versions) >= side_files.MOST_FILES:
            return f"its process has read over {side_files.MOST_FILES:,} files"
        files = dict(record.versions)
        for path, version in files.items():
            if version_of(path) != version:
                return f"the file {path} changed while the job ran"
        # What is said of a bad record in map output names the task.
        placed = context.asked_place or (report.skipped and context.assignment.inputs)
        masker = Masker(self.secrets)
        try:
            body, report = outputs.body_of(context, report)
            header = Header(
                masker.text(code.name),
                masker.text(clean(context.input_name)),
                masker.success(report),
                files,
                packages.imported(),
                code.variables_here(),
                os.getcwd() if record.has_relative else "",
                _is_trimmed(context),
                _place(context, code) if placed else "",
                outputs.partitions_of(context.stage.output),
            )
            if body.exists():
                with body.open("rb") as file:
                    self.store.write(key, header, file)
        except Exception as error:  # The output is sound, and the job has no need of the entry.
            logger.warning("The cache cannot be written: %s", redacted(str(error)))
            return "the cache cannot be written"
        return ""


def _input(context: TaskContext) -> object:
    assignment = context.assignment
    if not assignment.launch.reads:
        return pickle.loads(assignment.split or b"").identity
    reads = zip(assignment.launch.reads, assignment.inputs, strict=True)
    return [
        (read.partitions, read.copied, read.small, [each.digest for each in maps])
        for read, maps in reads
    ]


def _is_trimmed(context: TaskContext) -> bool:
    """A later task that skips such a row could not show it whole."""
    source = context.stage.input
    selection = source.selection if isinstance(source, SourceInput) else None
    return bool(selection and context.partial_rows and not selection.restartable)


def _place(context: TaskContext, code: StageCode) -> str:
    first_maps = [read.maps[0] for read in context.assignment.launch.reads]
    return f"{context.id.stage} {context.id.task} {code.tasks} {first_maps}"


def _labelled(report: Success, reuse: str) -> Success:
    reused = reuse == REUSED
    spared = {REUSED_TASKS: int(reused), REUSED_BYTES: reused * report.counters.get(INPUT_BYTES, 0)}
    return replace(report, counters=report.counters | spared, reuse=clean(reuse))
