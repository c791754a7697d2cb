"""Find JSON values that are nested deeper than ``MAX_JSON_DEPTH``.

The check reads the text, so its result does not depend on which fields are decoded. Only a value
with many opening brackets is examined in full.
"""

from itertools import pairwise

from mr_dag.input.limits import MAX_JSON_DEPTH

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NON_STRUCTURAL = bytes(set(range(256)) - set(b'[]{}"'))


def is_too_deep(value: bytes) -> bool:
    """The result is meaningful only if ``value`` is valid JSON."""
    if b"\\" in value:
        value = value.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = value.translate(_BRACES_AS_BRACKETS, _NON_STRUCTURAL).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])
    for remaining_depth in range(MAX_JSON_DEPTH, -1, -1):
        if len(brackets) <= 2 * remaining_depth:
            return False
        brackets = brackets.replace(b"[]", b"")  # Removes the innermost level.
    return True


def sample_brackets(data: bytes) -> list[int]:
    """Offsets of opening brackets, of which a value that is too deep contains at least two."""
    import numpy as np

    is_opening = (np.frombuffer(data, np.uint8) | 0x20) == ord("{")  # "[" differs in that bit.
    offsets: list[int] = is_opening.nonzero()[0][:: MAX_JSON_DEPTH // 2].tolist()
    return offsets


def find_deep_lines(data: bytes) -> set[bytes]:
    """The lines of ``data`` that are too deep, without their line ends."""
    deep_lines: set[bytes] = set()
    end = 0
    for first, second in pairwise(sample_brackets(data)):
        if first >= end and data.find(b"\n", first, second) < 0:
            start = data.rfind(b"\n", 0, first) + 1
            end = data.find(b"\n", second) + 1 or len(data)
            text = data[start:end].rstrip(b"\n")
            deep_lines.update(filter(is_too_deep, text.split(b"\r")))
    return deep_lines
