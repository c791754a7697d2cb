"""Read each file as one record."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from mr_dag.errors import InputError
from mr_dag.input.base import ListBlock, Position, Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.files.reader import FileReader
from mr_dag.input.limits import GB, LARGEST_WHOLE_FILE, MB
from mr_dag.storage.paths import File, Piece


@dataclass(frozen=True, kw_only=True)
class WholeFileReader(FileReader):
    call = "read_files"
    binary = True

    def can_cut(self, file: File) -> bool:
        return False

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        file = piece.file
        content = io.BytesIO()
        for part, _ in handle.content(4 * MB):
            content.write(part)
            if max(file.size, content.tell()) > LARGEST_WHOLE_FILE:
                raise InputError(
                    f"{file.name} holds more than the {LARGEST_WHOLE_FILE // GB} GB that "
                    "read_files takes as one record. Read it with read_text or read_records."
                )
        record = (file.name, content.getvalue())
        records = [((file.name, 0), record) if self.keyed else record]
        yield ListBlock(records, lambda _: Position(file.name, "byte 0"), file.size), len(record[1])
