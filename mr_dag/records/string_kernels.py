"""Read binary keys as 64-bit words, so that NumPy can hash and compare them with no Python loop."""

from os.path import commonprefix

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from mr_dag.records import compute as pc
from mr_dag.records.columns import Column, Ints
from mr_dag.records.to_python import to_list

Words = NDArray[np.uint64]

#: Keys of this many bytes or more are too long to pad, and are hashed one by one.
_LONG = 64
#: The words of this many keys fit in the processor's cache.
SLICE = 1 << 14
_FACTORS = np.array([xxh3_64_intdigest(b"", seed) | 1 for seed in range(_LONG // 8)], np.uint64)
#: For each length, the bits of a padded key that are its own, and the bit that follows them.
_OWN = (np.tri(_LONG, k=-1, dtype=np.uint8) * 255).view(np.uint64)
_END = np.eye(_LONG, dtype=np.uint8).view(np.uint64)


def hash_strings(keys: Column) -> Words:
    hashes = np.empty(len(keys), np.uint64)
    for start in range(0, len(keys), SLICE):
        part, found = keys.slice(start, SLICE), hashes[start : start + SLICE]
        lengths = _lengths(part)
        if (longest := int(lengths.max())) < _LONG:
            found[:] = hash_words(padded(part, longest // 8 + 1))
            continue
        long = lengths >= _LONG
        found[long] = list(map(xxh3_64_intdigest, to_list(part.filter(long))))
        found[~long] = hash_strings(part.filter(~long))
    return hashes


def hash_words(words: Words) -> Words:
    """The same however far a key is padded. Its high bits are the well-mixed ones."""
    hashes: Words = words[:, 0] * _FACTORS[0]
    for place in range(1, words.shape[1]):
        hashes += words[:, place] * _FACTORS[place]
    return hashes


def padded_width(keys: Column) -> int | None:
    """The words that hold any of the keys, or ``None`` if padding them would be wasteful."""
    offsets, longest = _offsets(keys), int(_lengths(keys).max())
    mean = int(offsets[-1] - offsets[0]) / len(keys)
    return longest // 8 + 1 if longest < min(_LONG, 16 + 3 * mean) else None


def prefixes(keys: Column) -> Words:
    """The eight bytes of each key that follow what all of them share, as a number."""
    # A few keys mostly show that nothing is shared, which spares a pass over all of them.
    few = keys.take(np.arange(0, len(keys), len(keys) // 8 + 1))
    shared = _shared(few) and _shared(keys)
    lengths = np.minimum(_lengths(keys) - shared, 8)
    words: Words = _windows(keys, shared, 1)[:, 0] & _OWN[:, 0].take(lengths)
    return words.view(">u8").astype(np.uint64)


def _shared(keys: Column) -> int:
    return len(commonprefix(list(pc.min_max(keys).as_py().values())))  # noqa: RUF071


def padded(keys: Column, width: int) -> Words:
    """A row of words for each key, equal for equal keys only."""
    lengths = _lengths(keys).astype(np.int64)
    words = _windows(keys, 0, width)
    words &= _OWN[:, :width].take(lengths, axis=0)
    words |= _END[:, :width].take(lengths, axis=0)
    return words


def words_of(keys: Column) -> tuple[Words, Ints]:
    """The words of keys of any length, as ``padded`` ends them, and each one's place in its key."""
    lengths = _lengths(keys).astype(np.int64)
    counts = lengths // 8 + 1
    ends = np.cumsum(counts)
    places = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    words = _windows(keys, 8 * places, 1, counts)[:, 0]
    words[ends - 1] = words[ends - 1] & _OWN[:, 0].take(lengths % 8) | _END[:, 0].take(lengths % 8)
    return words, places


def _windows(keys: Column, skip: int | Ints, width: int, repeats: Ints | None = None) -> Words:
    """``width`` words from byte ``skip`` of each key, running on into whatever follows it."""
    offsets = _offsets(keys)
    data = memoryview(keys.buffers()[2] or pa.py_buffer(b""))[offsets[0] : offsets[-1]]
    extended = b"".join([data, bytes(8 * width)])
    windows = np.ndarray((len(data) + 1,), f"V{8 * width}", extended, strides=(1,))
    starts = offsets[:-1] if repeats is None else np.repeat(offsets[:-1], repeats)
    starts = starts + (skip - np.int64(offsets[0]))
    words: NDArray[np.uint64] = windows[starts].view(np.uint64)
    return words.reshape(-1, width)


def _lengths(keys: Column) -> NDArray[np.int32]:
    offsets = _offsets(keys)
    return offsets[1:] - offsets[:-1]


def _offsets(keys: Column) -> NDArray[np.int32]:
    return np.frombuffer(keys.buffers()[1], np.int32, len(keys) + 1, keys.offset * 4)
