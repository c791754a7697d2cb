"""Drop near-duplicate documents, and write the rest in even shards. A line has ``id`` and ``text``.

MinHash links two documents nearly always if 90% of their five-word runs are common to both, and
hardly ever at 30%. Of each connected component, the document with the least id stays. ``job`` finds
the components when it is called, round by round, and returns the job that writes the shards.
"""

import zlib
from operator import itemgetter

import numpy as np

import mr_dag as mr

WORDS, BANDS, ROWS = 5, 16, 8
# Each pair is a hash function: the top half of a * x + b, in 64 bits.
A, B = np.random.default_rng(0).integers(1 << 64, size=(2, BANDS * ROWS, 1), dtype=np.uint64)
first = itemgetter(0)


def bands(document):
    """Two documents that agree on every MinHash of a band get the same key."""
    words = document["text"].lower().split()
    runs = (" ".join(words[n : n + WORDS]) for n in range(max(1, len(words) - WORDS + 1)))
    hashes = np.array([zlib.crc32(run.encode()) for run in runs], np.uint64)
    signature = ((A * hashes + B) >> 32).min(axis=1)
    for band, rows in enumerate(signature.reshape(BANDS, ROWS)):
        yield (band, rows.tobytes()), document["id"]


def links(band, ids):
    """A star, which connects n documents with n links where all their pairs would take n * n."""
    hub = next(ids)
    for id in ids:
        yield from [(hub, id), (id, hub)]


def components(edges):
    """``(id, the least id that it is connected with)``. Each round hands the least one link on."""
    labels = edges.map(lambda edge: (edge[0], min(edge))).reduce_by_key(min).persist()
    while True:
        offers = edges.join(labels, first).map(lambda pair: (pair[0][1], pair[1][1]))
        earlier, labels = labels, labels.union(offers).reduce_by_key(min).persist()
        if not labels.join(earlier, tuple, how="anti").take(1):
            return labels


def job(source="documents/*.jsonl", output="out/unique", shards=8):
    documents = mr.read_jsonl(source)
    edges = documents.map_reduce(bands, links).distinct().persist()
    duplicates = components(edges).filter(lambda label: label[0] != label[1])
    unique = documents.join(duplicates, left_on="id", right_on=first, how="anti")
    return unique.shuffle(partitions=int(shards)).write_jsonl(output, mode="overwrite")
