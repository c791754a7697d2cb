"""Refuse the features of Delta's protocol that mr_dag does not honour."""

import re

from deltalake import DeltaTable

from mr_dag.tables.base import Unsupported

_READABLE = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType"),
}
#: Some of these may be listed and not used. ``check_writable`` looks for their use.
_WRITABLE = _READABLE | {
    *("appendOnly", "changeDataFeed", "checkConstraints", "domainMetadata", "generatedColumns"),
    *("identityColumns", "invariants"),
}
#: The rules that a key in a column's metadata sets for its values.
_COLUMN_RULES = {
    "delta.invariants": "column invariants",
    "delta.generationExpression": "generated columns",
    "delta.identity.start": "identity columns",
}


def check_readable(log: DeltaTable) -> None:
    if unknown := set(log.protocol().reader_features or ()) - _READABLE:
        raise Unsupported(f"the reader feature {', '.join(sorted(unknown))}")
    if re.search(r'[tT]ype":\s*"variant"', log.schema().to_json()):
        raise Unsupported("a variant column")


def check_writable(log: DeltaTable, mode: str) -> None:
    if unknown := set(log.protocol().writer_features or ()) - _WRITABLE:
        raise Unsupported(f"the writer feature {', '.join(sorted(unknown))}")
    settings, schema = log.metadata().configuration, log.schema().to_json()
    for key, rule in _COLUMN_RULES.items():
        if f'"{key}":' in schema:
            raise Unsupported(rule)
    if any(key.startswith("delta.constraints.") for key in settings):
        raise Unsupported("CHECK constraints")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise Unsupported("column mapping")
    if settings.get("delta.appendOnly", "").lower() == "true" and mode not in ("append", "error"):
        raise Unsupported(f"delta.appendOnly, which forbids mode={mode!r}")
    if settings.get("delta.enableChangeDataFeed", "").lower() == "true" and mode == "merge":
        raise Unsupported("the change data feed, to which a merge would have to add change files")
