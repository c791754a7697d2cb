"""A folder in Google Cloud Storage."""

from mr_dag.output.filesystems.generic import FsspecOutputFileSystem


class GcsOutputFileSystem(FsspecOutputFileSystem):
    def _make_parent(self, name: str) -> None:
        """gcsfs would make a bucket that is missing, and a file needs no folder."""

    def _move(self, source: str, target: str) -> None:
        """gcsfs's ``mv`` takes ``[`` for a pattern, and passes over a source that is gone."""
        self._fs.mv_file(source, target)
