"""Find the files that paths, folders, globs and URLs stand for."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from glob import has_magic
from itertools import groupby
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.files.listers import MARKS, LocalTree, Tree
from mr_dag.output.folder.contents import is_folder_marker, is_hidden, part_format
from mr_dag.output.folder.manifest import CommittedOutput, committed_output
from mr_dag.output.folder.table_formats import DATA_ENDINGS, LoggedTable, table_among, table_around
from mr_dag.protocol.planning import ClusterInfo
from mr_dag.storage.filesystems import CACHES, REQUESTS, ahead
from mr_dag.storage.paths import File, OnWorkers, Origin, get_protocols, is_url, logins, redacted

#: How often a folder is listed before giving up, if jobs keep replacing it meanwhile.
LISTINGS = 5


def list_files(
    paths: Sequence[str | OnWorkers],
    storage_options: Mapping[str, Any] | None,
    allow_empty: bool,
    cluster: ClusterInfo,
) -> list[File]:
    """Each file once: in the order of ``paths``, and by name within one of them."""

    def matches(origin: int) -> list[File] | None:
        if isinstance(path := paths[origin], OnWorkers):
            return _on_workers(path, cluster) or None
        return matching(path, storage_options, origin)

    urls = sum(isinstance(path, str) and is_url(path) for path in paths)
    lists = list(ahead(matches, range(len(paths)), REQUESTS if urls > 1 else 0))
    found: dict[tuple[str, ...], File] = {}
    for path, files in zip(paths, lists, strict=True):
        if files is None and not allow_empty:
            raise InputError(
                f"No input file matches {redacted(str(path))}. "
                "Pass allow_empty=True if that is expected."
            )
        users = logins(str(path))
        for file in files or ():
            # Two URLs may differ only in what their names leave out.
            found.setdefault((file.name, file.path, *users), file)
    _require_shared([files[0] for files in lists if files], cluster)
    return list(found.values())


def matching(
    path: str, storage_options: Mapping[str, Any] | None = None, origin: Origin = 0
) -> list[File] | None:
    """``None`` if nothing matches. A job's output matches even if it has no files."""
    try:
        if not is_url(path):
            return _matches(LocalTree(path))
        from mr_dag.input.files.remote import RemoteTree

        if (
            isinstance(origin, int)
            and (urls := _expand_archives(path, storage_options)) is not None
        ):
            lists = (matching(url, storage_options, url) for url in urls)
            return [file for files in lists for file in files or ()] or None
        return _matches(RemoteTree(path, storage_options, origin))
    except (OSError, ImportError, ValueError) as error:
        raise InputError(redacted(f"Cannot list {path}: {error}")) from None


def _expand_archives(url: str, storage_options: Mapping[str, Any] | None) -> list[str] | None:
    """A URL for each archive in ``zip://*.txt::*.zip``; ``None`` if no pattern names the archive.

    fsspec would open only the first.
    """
    caches = rf"(?:(?:{'|'.join(CACHES)})::)*"
    chain = re.fullmatch(rf"({caches}\w+://.*?::{caches})(.+)", url)
    # In a web address, "?" begins the query.
    if not chain or not has_magic(re.sub(r"(https?://[^?]*)\?.*", r"\1", chain[2])):
        return None
    members, pattern = chain.groups()
    protocols = get_protocols(pattern)
    options = {name: value for name, value in (storage_options or {}).items() if name in protocols}
    # A file's name has no login, so the last link of each gets that of the pattern.
    login = "".join(logins(pattern)[-1:])
    names = (file.name.rpartition("://") for file in matching(pattern, options) or ())
    return [f"{members}{scheme}{separator}{login}{rest}" for scheme, separator, rest in names]


def _matches(tree: Tree) -> list[File] | None:
    before: object = None
    for _ in range(LISTINGS):
        now = _Listing(tree)
        # A commit between the listing and the manifest would give a part of the new output.
        if now.may_be_torn and (state := now.state()) != before:
            before = state
        elif now.missing:
            raise InputError(
                f"{tree.name(min(now.missing))} is in its folder's manifest, but is missing. "
                "It was removed, or a job is replacing the folder now."
            )
        else:
            now.refuse_logged_tables()
            return now.files if now.files or now.found_empty_output else None
    raise InputError(f"{tree.name(tree.path)} was replaced again and again while it was listed.")


class _Listing:
    """One look at the files of a path, and at the manifests of the jobs that wrote them."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._asked: set[str] = set()
        self._expected: set[str] = set()
        #: The files that a pattern matched, and the folders that were walked, if they hold data.
        self._maybe_in_table: list[str] = []
        #: By folder, those that jobs wrote.
        self.outputs: dict[str, CommittedOutput] = {}
        self.found_empty_output = False
        self.files = self._committed(self._find())
        self.missing = self._missing()

    def _missing(self) -> set[str]:
        """Lost parts. A partition with none of its parts was deleted, or rewritten by a tool."""
        found = {file.path for file in self.files}
        missing = self._expected - found
        if not missing:
            return missing
        ours = found.intersection(self._listed(self.outputs))
        emptied = self.outputs.keys() - set(map(posixpath.dirname, found))
        damaged = emptied.union(map(posixpath.dirname, ours))
        return {path for path in missing if posixpath.dirname(path) in damaged}

    @property
    def may_be_torn(self) -> bool:
        """Whether a job could have committed during this look."""
        return bool(self.outputs) or any(part_format(file.path) for file in self.files)

    def state(self) -> object:
        """What a commit would change. Another tool's file may grow meanwhile."""
        parts = {folder: (output.token, output.parts) for folder, output in self.outputs.items()}
        listed = set(self._listed(self.outputs))
        return parts, [file if file.path in listed else file.path for file in self.files]

    def refuse_logged_tables(self) -> None:
        self._refuse(table_around(self._tree.folders, self._maybe_in_table))

    def _refuse(self, table: LoggedTable | None) -> None:
        if table:
            cure = table.function("read") or "a tool that reads its log"
            raise InputError(
                f"{self._tree.name(table.root)} holds a table in the {table.format} format, whose "
                f"files include rows that were deleted or replaced. Read it with {cure}."
            )

    def _find(self) -> list[File]:
        tree = self._tree
        named = tree.lookup(tree.path)
        if isinstance(named, File):
            return [named]
        if named:
            return self._in_folder(tree.path)
        return self._matching() if has_magic(tree.pattern) else []

    def _matching(self) -> list[File]:
        tree = self._tree
        matched, folders = tree.glob()
        visible = _Visible(tree.root, tree.path)
        files = [file for file in matched if visible(file.path)]
        self._maybe_in_table += (file.path for file in files if file.path.endswith(DATA_ENDINGS))
        parents = {file.path.rpartition("/")[0] for file in files}
        # A commit on a disk empties its folders for a moment, or for good if it is killed.
        bare = set(filter(visible, tree.searched())) - parents
        parents.update(folder for folder in bare if any(map(tree.has_commit, _owners(folder))))
        self._ask({owner for parent in parents for owner in _owners(parent)})
        last = posixpath.basename(tree.path)
        for path in self._listed(self.outputs):
            parent, _, name = path.rpartition("/")
            if parent in parents and fnmatchcase(name, last):
                self._expected.add(path)
        for folder in filter(visible, folders):
            files += self._in_folder(folder)
        return files

    def _in_folder(self, folder: str) -> list[File]:
        # First, because asking may finish a commit that was cut short.
        owners = _owners(folder.rstrip("/"))
        self._ask(owners)
        everything = self._tree.walk(folder)
        visible = _Visible(folder)
        files = [file for file in everything if visible(file.path)]
        inside = folder.rstrip("/") + "/"
        # Only tables at or below the folder count, so a user may read a table's log folder itself.
        self._refuse(table_among((file.path for file in everything), len(inside) - 1))
        if any(file.path.endswith(DATA_ENDINGS) for file in files):
            self._maybe_in_table.append(inside[:-1])
        marked = {
            file.path.removesuffix(mark)
            for file in everything
            if file.path.endswith(MARKS)
            for mark in MARKS
            if file.path.endswith(mark) and visible(file.path.removesuffix(mark))
        }
        self._ask(marked)
        concerned = {*owners, *marked}
        self._expected.update(path for path in self._listed(concerned) if path.startswith(inside))
        # A table may have no files, but a partition of it that has none does not exist.
        outputs = {owner: self.outputs[owner] for owner in concerned if owner in self.outputs}
        self.found_empty_output |= any(
            output.format and (not output.parts or f"{owner}/".startswith(inside))
            for owner, output in outputs.items()
        )
        return files

    def _ask(self, folders: Iterable[str]) -> None:
        new = sorted(set(folders) - self._asked)
        self._asked.update(new)
        found = zip(new, self._tree.folders.ask(committed_output, new), strict=True)
        self.outputs.update((folder, output) for folder, output in found if output)

    def _listed(self, folders: Iterable[str]) -> Iterator[str]:
        outputs = filter(None, map(self.outputs.get, folders))
        return (path for output in outputs for path in output.parts)

    def _committed(self, files: list[File]) -> list[File]:
        """The files by name. In each folder of a job's output its parts come first, by task."""

        @cache
        def owner_of(folder: str) -> str | None:
            return next((owner for owner in _owners(folder) if owner in self.outputs), None)

        places = {}
        for file in files:
            folder = file.path.rpartition("/")[0]
            if (owner := owner_of(folder)) is None:
                places[file.path, "", 0, ""] = file
            elif (output := self.outputs[owner]).includes(file.path):
                rank = output.parts.get(file.path, len(output.parts))
                places[owner + "/", folder, rank, file.path] = file
        return [places[place] for place in sorted(places)]


class _Visible:
    """Names that start with ``_`` or ``.`` are left out, unless the pattern spells that start.

    So are the objects that only mark a folder.
    """

    def __init__(self, root: str, pattern: str = "") -> None:
        self._skip = len(root.rstrip("/"))
        self._spelled = [part for part in pattern[self._skip :].split("/") if is_hidden(part)]

    def __call__(self, path: str) -> bool:
        if is_folder_marker(path):
            return False
        below = "/" + path[self._skip :]
        if "/_" not in below and "/." not in below:
            return True
        hidden = filter(is_hidden, below.split("/"))
        return all(any(fnmatchcase(name, part) for part in self._spelled) for name in hidden)


def _owners(folder: str) -> list[str]:
    """The folders whose manifest could list the files of ``folder``, nearest first."""
    chain = [folder]
    while "=" in posixpath.basename(chain[-1]):
        chain.append(posixpath.dirname(chain[-1]))
    return chain


def _on_workers(spec: OnWorkers, cluster: ClusterInfo) -> list[File]:
    found = sorted(set(cluster.list_worker_files(spec.pattern)))
    if not spec.replicated:
        return [
            File(f.path, f"{f.host}:{f.path}", f.size, (f.mtime_ns,), None, (f.host,), f.digest)
            for f in found
        ]
    files, hint = [], "Leave out replicated=True if they are separate files."
    for path, group in groupby(sorted(found, key=lambda f: f.path), lambda f: f.path):
        copies = list(group)
        if len({copy.size for copy in copies}) > 1:
            sizes = ", ".join(f"{copy.size:,} bytes on {copy.host}" for copy in copies)
            raise InputError(f"The replicas of {path} differ: {sizes}. {hint}")
        digests = {copy.digest for copy in copies} - {""}
        if len(digests) > 1:
            raise InputError(f"The replicas of {path} differ in their content. {hint}")
        times, hosts = tuple(c.mtime_ns for c in copies), tuple(c.host for c in copies)
        files.append(File(path, path, copies[0].size, times, None, hosts, min(digests, default="")))
    return files


def _require_shared(samples: Iterable[File], cluster: ClusterInfo) -> None:
    """Refuse local files that some host cannot see. Asking takes time, so a few stand for all."""
    local = {
        posixpath.dirname(f.path): f.path
        for f in samples
        if f.origin is None and not f.replica_hosts
    }
    for path in list(local.values())[:8]:
        if hosts := cluster.hosts_without(path):
            raise InputError(
                f"{path} does not exist on {', '.join(sorted(hosts))}. Put the input on storage "
                "that all hosts share, or name files on the workers' disks with mr.on_workers."
            )
