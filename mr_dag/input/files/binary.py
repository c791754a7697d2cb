"""Refuse archives, and binary files that are not of the format that a source reads."""

import re

from mr_dag.errors import InputError
from mr_dag.input.files.input_file import InputFile
from mr_dag.storage.compression import ENDINGS, own_name
from mr_dag.storage.paths import File

#: Their bytes would pass for text in an encoding such as Latin-1, and a tar file's in any.
_ARCHIVES = (".zip", ".7z", ".tgz", ".tar", *(f".tar{ending}" for ending in ENDINGS))
_OTHER_CODECS = (".deflate", ".lzo", ".snappy")
#: How files begin that are no text. This only words an error, and never chooses a codec.
_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bz2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\(\xb5/\xfd)"
    rb"|(?P<lz4>\x04\x22M\x18)|(?P<zip>PK\x03\x04)|(?P<Parquet>PAR1\x15)|(?P<Avro>Obj\x01)"
)
SIGNATURE_BYTES = 10
_ARROW_CURE = "Convert it, or read it with read_files and parse its bytes with pyarrow.ipc"
#: How the files of each format with a schema begin, and how to read them.
_FORMATS = {
    b"PAR1": ("a Parquet file", "Read it with read_parquet"),
    b"ORC": ("an ORC file", "Read it with read_orc"),
    b"Obj\x01": ("an Avro file", "Read it with read_avro"),
    b"ARROW1": ("an Arrow IPC (Feather) file", _ARROW_CURE),
    b"\xff\xff\xff\xff": ("an Arrow IPC stream", _ARROW_CURE),
}


class DamagedFileError(InputError):
    """The file's bytes were read, and are at fault."""


def damaged(handle: InputFile, format: str, error: Exception) -> DamagedFileError:
    """The error for a file that the library of ``format`` could not read."""
    name, head = handle.file.name, handle.read(0, SIGNATURE_BYTES)
    for start, (what, cure) in _FORMATS.items():
        if head.startswith(start) and format not in what:
            return DamagedFileError(f"{name} is {what}, and not {format}. {cure}.")
    why = str(error) or type(error).__name__
    if not head:
        return DamagedFileError(
            f"{name} is empty (0 bytes), so it is not a valid {format} file. Delete it, or leave "
            "it out of the paths."
        )
    is_unsupported = "currently not supported" in why or "too deeply nested" in why
    if is_unsupported or isinstance(error, NotImplementedError):
        return DamagedFileError(f"{name} uses an unsupported feature of {format}: {why}")
    return DamagedFileError(f"{name} is truncated, corrupt or not {format}: {why}")


def refuse_packed(name: str) -> None:
    """Raises for a file whose ending says that ``decompress`` would not give its text."""
    own = own_name(name)
    if own.endswith(_ARCHIVES):
        raise _archive(name)
    if own.endswith(_OTHER_CODECS):
        raise InputError(f"{name} has a compression that is not one of {', '.join(ENDINGS)}")
    if own.endswith(".xlsx"):
        raise InputError(f"{name} is an Excel workbook. Save its sheet as CSV.")


def refuse_binary(file: File, head: bytes) -> None:
    """Raises if content that begins with ``head`` is no text, whatever may be skipped."""
    if not (found := _SIGNATURE.match(head)):
        return
    kind = found.lastgroup
    if kind == "zip":
        raise _archive(file.name)
    if kind in ("Parquet", "Avro"):
        raise InputError("{} is {}. {}.".format(file.name, *_FORMATS[head[:4]]))
    if file.compression:
        raise InputError(
            f"{file.name} is compressed twice: inside its {file.compression} is {kind}. "
            "Read it with read_files, and decompress the inner layer in a function."
        )
    raise InputError(f'{file.name} is compressed with {kind}. Pass compression="{kind}".')


def _archive(name: str) -> InputError:
    return InputError(
        f"{name} is an archive. Unpack it, or name the files in it with a URL such as "
        "zip://*.csv::a.zip or tar://*.log::a.tar.gz"
    )
