"""Pass lines through a running program.

One thread serves its three pipes, since a task's input and counters belong to that thread.
"""

import io
import os
import re
import selectors
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from subprocess import Popen

import mr_dag as mr
from mr_dag.input.limits import LONGEST_RECORD
from mr_dag.streaming.options import BYTES

_BLOCK = 1 << 16
_COUNTER = re.compile(r"reporter:counter:\s*([^,]*),([^,]*),([-+]?[0-9]{1,19})\s*")


class _Lines:
    """Cuts a stream at LF, CRLF and CR, as Hadoop does."""

    def __init__(self) -> None:
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)
        self._open: list[str] = []
        self._length = 0

    def feed(self, data: bytes) -> list[str]:
        """The lines that ``data`` ends. No data is the end of the stream."""
        *lines, rest = self._newlines.decode(data.decode(BYTES), final=not data).split("\n")
        if lines:
            lines[0] = "".join([*self._open, lines[0]])
            self._open, self._length = [], 0
        self._open.append(rest)
        self._length += len(rest)
        if self._length > LONGEST_RECORD:
            raise ValueError(f"the program wrote a line of more than {LONGEST_RECORD:,} bytes")
        return [*lines, "".join(self._open)] if self._length and not data else lines


def exchange(process: Popen[bytes], lines: Iterator[str], tail: deque[str]) -> Iterator[list[str]]:
    """Write the lines, and yield what the program writes until it closes its output.

    What it logs is added to ``tail``.
    """
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin and stdout and stderr
    os.set_blocking(stdin.fileno(), False)
    unsent = memoryview(b"")
    with selectors.DefaultSelector() as selector:
        selector.register(stdin, selectors.EVENT_WRITE)
        selector.register(stdout, selectors.EVENT_READ, _Lines())
        selector.register(stderr, selectors.EVENT_READ, _Lines())
        while selector.get_map():
            for key, _ in selector.select():
                if key.fileobj is stdin:
                    unsent = unsent or _block(lines)
                    if (sent := _send(key.fd, unsent)) is None:
                        selector.unregister(stdin)
                        stdin.close()
                    unsent = unsent[sent:]
                    continue
                if not (data := os.read(key.fd, _BLOCK)):
                    selector.unregister(key.fileobj)
                if key.fileobj is stdout:
                    yield key.data.feed(data)
                else:
                    _report(key.data.feed(data), tail)


def _report(lines: list[str], tail: deque[str]) -> None:
    for line in lines:
        text = line.encode(BYTES).decode(errors="replace")
        if counter := _COUNTER.fullmatch(text):
            mr.Counter(f"{counter[1]}.{counter[2]}").add(int(counter[3]))
        else:
            tail.append(text[:500])
            print(text, file=sys.stderr)


def _block(lines: Iterator[str]) -> memoryview:
    return memoryview("\n".join([*islice(lines, 512), ""]).encode(BYTES))


def _send(descriptor: int, data: memoryview) -> int | None:
    """How much was written, or ``None`` if the input has ended or is no longer wanted."""
    try:
        return os.write(descriptor, data) if data else None
    except BlockingIOError:
        return 0
    except BrokenPipeError:
        return None
