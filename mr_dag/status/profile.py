"""A job's profile as a table, for every view."""

from pathlib import PurePath
from typing import NamedTuple

from mr_dag.protocol.profiles import Profile
from mr_dag.status.text import one_line

#: A line with less of the time than this has no row of its own.
_LEAST_SHARE = 0.005


class Row(NamedTuple):
    share: float
    seconds: float
    place: str
    what: str
    #: The whole path, in a row for one of the user's lines.
    file: str = ""


def profile_rows(profile: Profile) -> list[Row]:
    """The user's costliest lines, their other lines together, and then mr_dag's own work."""
    total = profile.seconds
    rows = [
        (seconds, f"{PurePath(at.file).name}:{at.number} in {at.function}", at.source, at.file)
        for at, seconds in profile.lines
        if seconds >= _LEAST_SHARE * total
    ]
    rest = total - sum(row[0] for row in rows) - sum(profile.own.values())
    if rest > _LEAST_SHARE * total:
        rows.append((rest, "your other lines", "", ""))
    own = sorted(profile.own.items(), key=lambda item: -item[1])
    rows += [(seconds, "mr_dag", activity, "") for activity, seconds in own]
    return [Row(row[0] / total, *row) for row in rows]


def profile_summary(profile: Profile) -> str:
    if not profile.seconds:
        return "the tasks were too short to sample"
    own = sum(profile.own.values()) / profile.seconds
    return f"{profile.seconds:,.2f} s in tasks, {1 - own:.0%} in your code and {own:.0%} in mr_dag"


def profile_text(profile: Profile) -> str:
    rows = profile_rows(profile)
    width = max((len(row.place) for row in rows), default=0)
    lines = [f"Profile: {profile_summary(profile)}"]
    lines += [f"{r.share:6.1%} {r.seconds:9,.2f} s  {r.place:{width}}  {r.what}" for r in rows]
    return "\n".join(one_line(line.rstrip()) for line in lines)


class PrintableProfile(Profile, frozen=True):
    """A profile that ``print``, a prompt and a notebook show as its table."""

    def __repr__(self) -> str:
        return profile_text(self)
