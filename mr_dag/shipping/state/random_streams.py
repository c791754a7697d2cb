"""Give each task its own stream of every random generator that the job's code uses.

A generator that is merely copied to the slots gives the same numbers in all of them.
NumPy is imported only where it is needed, since that would double the time of a ``fresh_import``.
"""

import hashlib
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

#: From a generator's state after ``draw_seed`` to its state before any job drew from it.
_before_draws: dict[bytes, bytes] = {}


def python_generator() -> Any:
    """The hidden generator behind ``random.random`` and its siblings."""
    return random.getstate.__self__  # type: ignore[attr-defined]


def numpy_generator() -> Any:
    """The hidden generator behind ``numpy.random.rand`` and its siblings."""
    import numpy.random

    return numpy.random.get_state.__self__  # type: ignore[attr-defined]


def is_global_generator(obj: object) -> bool:
    return obj is python_generator() or is_numpys_global(obj)


def is_numpys_global(obj: object) -> bool:
    return type(obj).__name__ == "RandomState" and obj is numpy_generator()


def is_generator(obj: object) -> bool:
    """A NumPy ``Generator`` has no state but that of the ``BitGenerator`` inside it."""
    kind, loaded = type(obj), sys.modules.get("numpy.random")
    kinds = (random.Random, loaded.RandomState, loaded.BitGenerator) if loaded else random.Random
    return issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)


def starting_point(generator: Any) -> bytes:
    """A digest of its state before jobs drew from it, so that a job can be submitted twice.

    It is empty if NumPy took a seed of 128 bits from the system. Other generators do not tell.
    """
    entropy = getattr(getattr(generator, "seed_seq", None), "entropy", None)
    if isinstance(entropy, int) and entropy >= 1 << 96:
        return b""
    state = state_digest(generator)
    return _before_draws.get(state, state)


def state_digest(generator: Any) -> bytes:
    return hashlib.sha256(pickle.dumps(generator.__getstate__())).digest()


@contextmanager
def task_streams(seeds: list[tuple[Any, bytes]], stage: int, task: int) -> Iterator[None]:
    """Seed each generator for one task. Every attempt gets the same, so a retry repeats it."""
    with restored([generator for generator, _ in seeds]):
        for generator, seed in seeds:
            digest = hashlib.sha256(b"%d %d %b" % (stage, task, seed)).digest()
            _seed(generator, int.from_bytes(digest))
        yield


@contextmanager
def restored(generators: list[Any]) -> Iterator[None]:
    """Put the generators back as they were."""
    with ExitStack() as undo:
        for generator in generators:
            undo.callback(generator.__setstate__, generator.__getstate__())
        yield


def draw_seed(generator: Any) -> bytes:
    """Drawing moves the generator on, so that the script's next job gets other numbers."""
    import numpy.random

    before = starting_point(generator)
    if isinstance(generator, random.Random):
        seed = generator.randbytes(16)
    elif isinstance(generator, numpy.random.BitGenerator):
        seed = numpy.random.Generator(generator).bytes(16)
    else:
        seed = generator.bytes(16)
    if not is_global_generator(generator):
        _before_draws[state_digest(generator)] = before
    return seed


def _seed(generator: Any, seed: int) -> None:
    import numpy.random

    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, numpy.random.RandomState):
        bits = getattr(numpy.random, generator.get_state(legacy=False)["bit_generator"])
        generator.set_state(bits(seed).state)
    else:
        # Unlike ``state``, this also replaces the seed from which ``spawn`` makes children.
        generator.__setstate__(type(generator)(seed).__getstate__())
