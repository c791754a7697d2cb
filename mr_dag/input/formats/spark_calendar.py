"""Rebase dates and timestamps from the hybrid Julian calendar to the proleptic Gregorian one.

Spark 2, and later versions in the LEGACY rebase mode, store a date before 1582-10-15 as the day
that has that year, month and day in the Julian calendar. They store a timestamp before 1900 by
that calendar too, and with the UTC offset that ``java.util.TimeZone`` gives the writer's zone.
"""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple, Self

#: In days since 1970: 1582-10-15, 1900-01-01, and 1 March of the year 0 in the Julian calendar.
FIRST_GREGORIAN_DAY, _FIRST_DAY_OF_1900, _JULIAN_ORIGIN = -141_427, -25_567, -719_470
_SECONDS_PER_DAY = 86_400
_TIME_ZONE_KEY = "org.apache.spark.timeZone"
_FIXED_OFFSET = re.compile(r"(?:Etc/)?(?:UTC|UCT|GMT|Zulu|Universal)|Z|(?:GMT)?([+-]\d\d):(\d\d)")


class RebaseError(Exception):
    """A stored timestamp cannot be rebased exactly."""


def may_be_rebased(value: Any) -> bool:
    """Whether statistics, which a writer may compute before rebasing, cannot bound ``value``."""
    return isinstance(value, date) and value.year <= 1900


def rebase_days(days: Any) -> Any:
    """``days`` since 1970 is an ``int``, or a NumPy array of ``int64``."""
    year = (4 * (days - _JULIAN_ORIGIN) + 3) // 1461
    return days - (days < FIRST_GREGORIAN_DAY) * (year // 100 - year // 400 - 2)


class SparkCalendar(NamedTuple):
    """Which values of a Parquet or Avro file are in the hybrid calendar."""

    has_julian_dates: bool
    has_julian_timestamps: bool
    #: The writer's session time zone, which Spark has recorded since 3.2.
    time_zone: str | None

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], uses_int96: bool = False) -> Self | None:
        """``None`` if nothing needs rebasing. The rules are those of Spark's DataSourceUtils."""
        version = metadata.get("org.apache.spark.version")
        if version is None and "org.apache.spark.sql.parquet.row.metadata" not in metadata:
            return None
        # The first releases of Spark 2 recorded their schema, but no version.
        release = tuple(map(int, re.findall(r"\d+", version or "2")[:2]))
        dates = release < (3,) or "org.apache.spark.legacyDateTime" in metadata
        int96 = release < (3, 1) or "org.apache.spark.legacyINT96" in metadata
        calendar = cls(dates, int96 if uses_int96 else dates, metadata.get(_TIME_ZONE_KEY))
        return calendar if calendar.has_julian_dates or calendar.has_julian_timestamps else None

    def needs_rebase(self, earliest: int, units_per_second: int) -> bool:
        """Whether timestamps whose minimum is ``earliest`` may change."""
        threshold = _FIRST_DAY_OF_1900 * _SECONDS_PER_DAY * units_per_second
        return self.has_julian_timestamps and earliest < threshold

    def rebase_timestamps(self, timestamps: Any, units_per_second: int) -> Any:
        """``timestamps`` since 1970 is an ``int``, or a NumPy array of ``int64``."""
        units_per_day = _SECONDS_PER_DAY * units_per_second
        days = (timestamps + self._get_utc_offset() * units_per_second) // units_per_day
        return timestamps + (rebase_days(days) - days) * units_per_day

    def _get_utc_offset(self) -> int:
        """In seconds. Any other zone's offsets before 1900 depend on the writer's JVM."""
        if not (match := _FIXED_OFFSET.fullmatch(self.time_zone or "")):
            zone = f"the time zone {self.time_zone}" if self.time_zone else "an unknown time zone"
            raise RebaseError(
                f"a timestamp before 1900 that Spark wrote in its legacy calendar and in {zone}, "
                "so its UTC offset cannot be determined. Leave the column out with columns=, or "
                "rewrite the data with Spark 3.2 or later, with datetimeRebaseModeInWrite and "
                "int96RebaseModeInWrite set to CORRECTED."
            )
        hours, minutes = match.groups("0")
        return int(hours) * 3600 + int(minutes) * (-60 if hours.startswith("-") else 60)
