"""A layout: how the tasks of a stage share out the partitions and maps of a shuffle."""

import base64
import zlib
from collections.abc import Mapping

from msgspec import DecodeError, Struct, msgpack

#: The sides of a join, as indices into its stage's dependencies.
LEFT, RIGHT = 0, 1


class Group(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Neighbouring partitions. One task reads them, unless they are split."""

    partitions: int
    #: If they are split: how many maps of one side of a join each task reads, in order. Each of
    #: these tasks reads the group's partitions from all the maps of the other side.
    maps: tuple[int, ...] = ()
    #: The side that is split. If it is the right, one more task follows, which may read all of
    #: both sides. It joins the keys that cannot be joined in parts: see ``operators.split_join``.
    side: int = LEFT
    #: Each task holds the other side in memory, whether or not ``side`` is split.
    small: bool = False


#: The groups take up all the partitions in order, and their tasks are numbered in that order.
Layout = tuple[Group, ...]


class Adaptation(Struct, frozen=True):
    """The bounds within which the master may choose a stage's layout."""

    #: However little the input, since a reducer may be slow for its bytes.
    least_tasks: int
    #: A task is not worth starting for less.
    least_bytes: int
    #: The input for which there is one task, once every slot has one.
    task_bytes: int
    #: The stage is a join, which gives the same records if one of these sides comes in parts.
    splittable: tuple[int, ...] = ()


def to_text(layouts: Mapping[int, Layout]) -> str:
    """The layouts of some stages, as one word that a shell leaves alone."""
    return base64.urlsafe_b64encode(zlib.compress(msgpack.encode(layouts))).decode()


def from_text(text: str) -> dict[int, Layout]:
    """Raises ``ValueError`` for what ``to_text`` has not made."""
    try:
        data = zlib.decompress(base64.urlsafe_b64decode(text))
        return msgpack.decode(data, type=dict[int, Layout])
    except (zlib.error, DecodeError) as error:
        raise ValueError(str(error)) from error
