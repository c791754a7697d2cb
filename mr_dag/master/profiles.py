"""A job's profile: the sum over the first winner of each task."""

from collections import defaultdict

from mr_dag.protocol.profiles import Line, Profile, costliest

_KEPT_LINES = 1000
_SHOWN_LINES = 20


class ProfileTotals:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._lines: defaultdict[Line, float] = defaultdict(float)
        self._own: defaultdict[str, float] = defaultdict(float)

    def add(self, profile: Profile) -> None:
        self._seconds += profile.seconds
        for line, seconds in profile.lines:
            self._lines[line] += seconds
        for activity, seconds in profile.own.items():
            self._own[activity] += seconds
        if len(self._lines) > _KEPT_LINES:
            self._lines = defaultdict(float, costliest(self._lines, _KEPT_LINES // 2))

    def read(self) -> Profile:
        return Profile(self._seconds, costliest(self._lines, _SHOWN_LINES), dict(self._own))
