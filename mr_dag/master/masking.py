"""Take a job's secrets out of the text that its attempts report, before anything stores it."""

from collections.abc import Iterable

from msgspec.structs import replace

from mr_dag.protocol.counters import PREFIX
from mr_dag.protocol.logs import LogEntry
from mr_dag.protocol.profiles import Profile
from mr_dag.protocol.reports import Counters, Failure, Report, Skipped, Success

MASK = "***"
#: As in Airflow. Masking a shorter secret would garble ordinary words.
_SHORTEST = 5
#: So many characters beside a cut are taken for a part of a secret, and not for chance.
_SHORTEST_PART = 8
#: Stands where the middle of a long message has been cut out.
_CUT = " ... "


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            for form in (secret, repr(secret)[1:-1], *map(str.strip, secret.splitlines()))
            if len(form) >= _SHORTEST
        }
        # The longest first, or a secret that holds another would be left in part.
        self._secrets = sorted(forms, key=lambda form: (-len(form), form))

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for secret in self._secrets:
            text = _CUT.join(_mask_ends(piece, secret) for piece in text.split(_CUT))
        return text

    def counters(self, counters: Counters) -> Counters:
        masked: Counters = {}
        for name, value in counters.items():
            masked_name = name if name.startswith(PREFIX) else self.text(name)
            masked[masked_name] = masked.get(masked_name, 0) + value
        return masked

    def keys(self, keys: Iterable[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
        return tuple((self.text(key), values) for key, values in keys)

    def failure(self, failure: Failure) -> Failure:
        message, trace, log = map(self.text, (failure.message, failure.traceback, failure.log))
        return replace(failure, message=message, traceback=trace, log=log)

    def entry(self, entry: LogEntry) -> LogEntry:
        logger, message, trace = map(self.text, (entry.logger, entry.message, entry.traceback))
        return replace(entry, logger=logger, message=message, traceback=trace)

    def profile(self, profile: Profile) -> Profile:
        lines = ((replace(at, source=self.text(at.source)), time) for at, time in profile.lines)
        return replace(profile, lines=tuple(lines))

    def report(self, report: Report) -> Report:
        return self.failure(report) if isinstance(report, Failure) else self.success(report)

    def success(self, report: Success) -> Success:
        if not self._secrets:
            return report
        return replace(
            report,
            log=self.text(report.log),
            reuse=self.text(report.reuse),
            side_files={self.text(path): version for path, version in report.side_files.items()},
            profile=report.profile and self.profile(report.profile),
            hot_keys=self.keys(report.hot_keys),
            combined_keys=tuple((self.text(key), n, to) for key, n, to in report.combined_keys),
            skipped=tuple(map(self.mask_skipped, report.skipped)),
        )

    def mask_skipped(self, skipped: Skipped) -> Skipped:
        texts = (skipped.source, skipped.position, skipped.reason, skipped.record)
        source, position, reason, record = map(self.text, texts)
        return replace(skipped, source=source, position=position, reason=reason, record=record)


def _mask_ends(text: str, secret: str) -> str:
    """Logs, messages and keys are cut to a length, and the cut may have gone through a secret."""
    if len(text) < _SHORTEST_PART:
        return text
    start = secret.find(text[:_SHORTEST_PART])
    if start >= 0 and text.startswith(secret[start:]):
        text = MASK + text.removeprefix(secret[start:])
    end = secret.rfind(text[-_SHORTEST_PART:])
    if end >= 0 and text.endswith(head := secret[: end + _SHORTEST_PART]):
        text = text.removesuffix(head) + MASK
    return text
