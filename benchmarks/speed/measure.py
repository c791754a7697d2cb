"""Time a run, watch its memory, and digest its output."""

import re
import threading
import time
from contextlib import contextmanager, suppress

import fsspec
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64, xxh3_64_intdigest

from benchmarks.speed.forms import COLUMNS

HEADER = ",".join(COLUMNS).encode()


@contextmanager
def measured(interval=0.25):
    """Gives a dict that gets `seconds`, and `peak`: the resident bytes of the processes below."""
    found = {"peak": 0}
    stop = threading.Event()

    def watch():
        me = psutil.Process()
        while True:
            total = 0
            for process in me.children(recursive=True) or [me]:
                with suppress(psutil.Error):
                    total += process.memory_info().rss
            found["peak"] = max(found["peak"], total)
            if stop.wait(interval):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        yield found
    finally:
        found["seconds"] = time.perf_counter() - began
        stop.set()
        watcher.join()


def digest(folder, ordered):
    """The number of lines in a folder's parts, and a hash of them, or of their set."""
    count = total = 0
    sequence = xxh3_64()
    for lines in parquet_rows(folder) if any(folder.rglob("*.parquet")) else text_lines(folder):
        count += len(lines)
        if ordered:
            sequence.update(b"\n".join([*lines, b""]))
        else:
            total += sum(map(xxh3_64_intdigest, lines))
    return count, sequence.intdigest() if ordered else total


def text_lines(folder):
    """Without CSV's headers, since engines differ in their number of parts."""
    for part in sorted(folder.rglob("*"), key=in_number_order):
        if part.is_file() and not any(n[0] in "._" for n in part.relative_to(folder).parts):
            with fsspec.open(part, compression="infer") as file:
                while lines := b"".join(file.readlines(1 << 24)).splitlines():
                    yield [line for line in lines if line not in (b"", HEADER)]


def in_number_order(path):
    """Daft puts a random UUID before each part's number, which it does not pad."""
    name = re.sub(r"\w{8}(-\w{4}){3}-\w{12}", "", str(path))
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def parquet_rows(folder):
    for batch in pq.read_table(folder, columns=COLUMNS).to_batches():
        fields = (column.cast(pa.string()) for column in batch.columns)
        yield pc.binary_join_element_wise(*fields, "\t").cast(pa.binary()).to_pylist()
