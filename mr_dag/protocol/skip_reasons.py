"""Count skipped records by reason, for the error that reports an exceeded ``max_bad_records``."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from mr_dag.protocol.reports import Skipped

_MAX_REASONS = 5
#: The summary is made on the scheduler's event loop.
_MAX_RECORDS = 100_000
_MAX_KEY_LENGTH = 200
_MAX_EXAMPLE_LENGTH = 800
#: What varies among records with one reason: quoted values and numbers, but not a column's name.
_VALUE = re.compile(r"""((?:column|field|KeyError:) '[^']*')|'[^']*'?|"[^"]*"?|-?\d[\d.,]*""")


def summarize_reasons(skipped: Iterable[Skipped]) -> str:
    """A line for each of the most frequent reasons, with its count and its first record."""
    records = list(islice(skipped, _MAX_RECORDS))
    keys = list(map(_get_reason_key, records))
    if len(set(keys)) > _MAX_REASONS:
        # The messages contain unquoted values, so group by function and exception class.
        keys = [": ".join(key.split(": ")[:2]) for key in keys]
    counts = Counter(keys).most_common()
    lines = [f"Of the first {_MAX_RECORDS:,}:"] if len(records) == _MAX_RECORDS else []
    for key, count in counts[:_MAX_REASONS]:
        lines.append(f"  {count:,} like: {_truncate(records[keys.index(key)].reason)}")
    if remainder := counts[_MAX_REASONS:]:
        lines.append(f"  {sum(count for _, count in remainder):,} for other reasons")
    return "\n".join(lines)


def _get_reason_key(record: Skipped) -> str:
    reason = record.reason.replace(record.source, "").replace(record.position, "")
    return _VALUE.sub(lambda match: match[1] or "", reason[:_MAX_KEY_LENGTH])


def _truncate(reason: str) -> str:
    """The separator is the one at which ``Masker`` looks for part of a secret."""
    half = _MAX_EXAMPLE_LENGTH // 2
    return f"{reason[:half]} ... {reason[-half:]}" if len(reason) > 2 * half else reason
