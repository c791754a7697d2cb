"""Record the files that a job's code reads beside its input, with an audit hook.

Work that was done with one version of such a file is neither resumed nor reused with another.
A record covers a process and not a task, since code may load a file once and use it in later tasks.
"""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import islice
from types import FrameType
from typing import Any

from mr_dag.shipping.modules import is_installed
from mr_dag.storage.file_versions import version_of

MOST_FILES = 10_000
#: So many of a process's first files are looked at again after each task.
_RECHECKED = 100
_READS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_PROGRAMS = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork"})
_EVENTS = _READS | _PROGRAMS
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
#: These read code, which counts by itself, and not data.
_LOADERS = ("importlib._bootstrap", "importlib.metadata", "linecache")
#: The parts of mr_dag that call users' functions, which may be a library's, as in ``map(open)``.
_CALLERS = ("task.pipeline", "task.calls", "operators", "task.pairs", "shuffle", "streaming")


class SideFiles:
    def __init__(self, scratch: str) -> None:
        #: The version that each path had when it was first read.
        self.versions: dict[str, str] = {}
        #: What each stage has done that no record can cover. A program may outlive its task.
        self.unseen: dict[int | None, str] = {}
        self.stage: int | None = None
        #: Some path was relative, and would name another file from another working directory.
        self.has_relative = False
        self._unreported: dict[str, str] = {}
        self._written: set[str] = set()
        self._looked_up: set[tuple[str, ...]] = set()
        self._ignored = (f"{scratch}/", "/proc/", "/sys/")

    @contextmanager
    def watching(self, stage: int | None = None) -> Iterator[None]:
        _install_hook()
        self.stage = stage
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def note(self, name: str, writes: bool = False) -> None:
        path = os.path.abspath(name)
        self.has_relative |= not (writes or os.path.isabs(name))
        if path in self.versions or path in self._written or f"{path}/".startswith(self._ignored):
            return
        if writes:
            if len(self._written) < MOST_FILES:
                self._written.add(path)
        elif len(self.versions) < MOST_FILES and not is_installed(path):
            self.versions[path] = self._unreported[path] = version_of(path)

    def note_named(self, names: tuple[str, ...]) -> None:
        if names not in self._looked_up:
            self._looked_up.add(names)
            for path in existing(names):
                self.note(path)

    def news(self) -> dict[str, str]:
        """The files that have been read since the last call, or have changed since they were."""
        for path, version in islice(self.versions.items(), _RECHECKED):
            if (now := version_of(path)) != version:
                self._unreported[path] = now if path not in self._unreported else ""
        news, self._unreported = self._unreported, {}
        return news


def existing(names: Iterable[str]) -> list[str]:
    """The files that these strings name, alone or inside a folder that another of them names.

    The hook cannot see a library open a file in C, as Arrow and Polars do.
    """
    paths = {name: os.path.abspath(os.path.expanduser(name)) for name in names}
    folders = [path for name, path in paths.items() if name != "/" and os.path.isdir(path)]
    inner = (f"{folder}/{name.lstrip('/')}" for folder in folders for name in paths)
    return [os.path.normpath(path) for path in {*paths.values(), *inner} if os.path.isfile(path)]


def note_unseen(what: str) -> None:
    """The running attempt depends on something that cannot be recorded."""
    for record in _watching:
        record.unseen[record.stage] = what


_watching: list[SideFiles] = []


@cache
def _install_hook() -> None:
    sys.addaudithook(_hook)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _watching or not _is_users(sys._getframe().f_back):
        return
    if event in _PROGRAMS:
        note_unseen("it runs another program")
    elif isinstance(
        name := "." if arguments[0] is None else arguments[0], str | bytes | os.PathLike
    ):
        text = os.fsdecode(name)
        if event == "sqlite3.connect":
            text = text.removeprefix("file:").partition("?")[0]
        for record in _watching:
            record.note(text, event == "open" and bool(arguments[2] & _WRITES))
            if event == "sqlite3.connect":  # Its latest rows may lie only there.
                record.note(f"{text}-wal")


def _is_users(frame: FrameType | None) -> bool:
    """Whether the innermost caller that is no library is the user's code, and not mr_dag's."""
    while frame:
        verdict = _verdict(frame.f_globals.get("__name__") or "", frame.f_code.co_filename)
        if verdict is not None:
            return verdict
        frame = frame.f_back
    # fsspec's thread reads credentials, which rotate. Any other is one of the user's pools.
    return threading.current_thread().name != "fsspecIO"


@lru_cache(maxsize=4096)
def _verdict(module: str, file: str) -> bool | None:
    if module.startswith(_LOADERS):
        return False
    if module.startswith("mr_dag."):
        return module.removeprefix("mr_dag.").startswith(_CALLERS)
    is_library = module.partition(".")[0] in sys.stdlib_module_names or is_installed(file)
    return None if is_library else True
