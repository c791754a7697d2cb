"""Where the time of one task, or of a whole job, has gone."""

import heapq
from collections.abc import Mapping

from msgspec import Struct


class Line(Struct, frozen=True):
    """A line of the user's code."""

    file: str
    number: int
    function: str
    source: str


class Profile(Struct, frozen=True):
    #: All the time that was sampled, with that of lines too cheap to be listed.
    seconds: float
    #: The costliest lines first, each with its seconds.
    lines: tuple[tuple[Line, float], ...]
    #: The seconds of mr_dag's own work, by activity.
    own: dict[str, float]


def costliest(lines: Mapping[Line, float], most: int) -> tuple[tuple[Line, float], ...]:
    return tuple(heapq.nlargest(most, lines.items(), key=lambda item: item[1]))
