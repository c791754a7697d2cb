"""Read ORC files as a dict a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.parquet.reader import ParquetReader

if TYPE_CHECKING:
    from mr_dag.input.formats.orc.file import OrcFile


@dataclass(frozen=True, kw_only=True)
class OrcReader(ParquetReader):
    """A stripe is planned, filtered and numbered as a row group of Parquet is."""

    call = "read_orc"

    def open_file(self, handle: InputFile) -> OrcFile:
        from mr_dag.input.formats.orc.file import OrcFile

        return OrcFile(handle)
