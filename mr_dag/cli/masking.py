"""Keep the secrets on a command line out of all that the command prints."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

from mr_dag.api import secrets

if TYPE_CHECKING:
    from mr_dag.master.masking import Masker

#: Parts of a parameter's name that contain a secret's word, but refer to data.
_DATA_TERMS = re.compile(
    r"(?<![a-z])(?:"
    r"(?:sort|group|join|merge|partition|primary|foreign|unique|dedupe?|shuffle|split|sample"
    r"|record|row|object|input|output)[_-]?keys?"
    r"|key[_-]?(?:col(?:umn)?|field|prefix|count)s?"
    r"|(?:max|min|num|n)[_-]?tokens|token(?:i[sz]er?|[_-]?(?:count|limit|pattern))"
    r"|passengers?|passes|bypass"
    r")(?![a-z])",
    re.I,
)
#: ``key=`` names columns in most steps.
_KEY_COLUMNS = re.compile(r"keys?=[a-z_.,]{1,30}")


def find_secrets(assignments: Iterable[str]) -> tuple[str, ...]:
    """The secrets among words of the form ``NAME=VALUE``."""
    pairs = (word.partition("=")[::2] for word in assignments if not _KEY_COLUMNS.fullmatch(word))
    options = [{_DATA_TERMS.sub("", name): value} for name, value in pairs]
    return tuple(filter(None, secrets.in_options(options)))


def mask_assignment(assignment: str) -> str:
    """``NAME=VALUE`` without its secrets, even those too short for ``Masker``."""
    from mr_dag.master.masking import MASK

    name, _, value = assignment.partition("=")
    for secret in sorted(find_secrets([assignment]), key=len, reverse=True):
        value = value.replace(secret, MASK)
    return f"{name}={value}"


class _MaskedStream:
    """Wraps ``sys.stdout`` or ``sys.stderr``."""

    def __init__(self, name: str, masker: Masker) -> None:
        self._name = name
        self._stream: TextIO = getattr(sys, name)
        self._masker = masker

    def write(self, text: str) -> int:
        self._stream.write(self._masker.text(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Code that holds the stream gets the worker's, as after ``from sys import stderr``."""
        return getattr, (sys, self._name)


@contextmanager
def mask_output(values: tuple[str, ...], masker: Masker) -> Iterator[None]:
    """Mask ``values`` on the standard streams, and in the reports of every job that starts."""
    if not values:
        yield
        return
    with (
        secrets.register_secrets(values),
        redirect_stdout(_MaskedStream("stdout", masker)),
        redirect_stderr(_MaskedStream("stderr", masker)),
    ):
        yield
