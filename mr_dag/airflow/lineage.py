"""Tell Airflow's assets and OpenLineage what a job read and wrote."""

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import Asset, AssetAlias

from mr_dag.protocol.counters import OUTPUT_BYTES, OUTPUT_RECORDS
from mr_dag.storage.paths import is_url

Summary = dict[str, Any]


def announce(outlets: Iterable[object], events: Any, summary: Summary) -> None:
    """Put a summary on each outlet's event. An alias comes to stand for the outputs.

    An outlet that has the name or the URI of one of several outputs gets that output's alone.
    """
    named = summary.get("outputs", {})
    for outlet in outlets:
        if isinstance(outlet, Asset):
            by_uri = (own for own in named.values() if _is_at(own["output"], outlet.uri))
            events[outlet].extra.update(named.get(outlet.name) or next(by_uri, summary))
        elif isinstance(outlet, AssetAlias):
            for own in _located(named.get(outlet.name, summary)):
                events[outlet].add(Asset(_uri(own["output"])), extra=own)


def openlineage(inputs: Iterable[str], summary: Summary) -> Any:
    """Only OpenLineage's provider calls this, so it is installed."""
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import InputDataset, OutputDataset
    from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics

    def written(own: Summary) -> Any:
        facets: dict[str, Any] = {}
        if counters := own["counters"]:
            facets["outputStatistics"] = statistics.OutputStatisticsOutputDatasetFacet(
                rowCount=counters.get(OUTPUT_RECORDS), size=counters.get(OUTPUT_BYTES)
            )
        return OutputDataset(*_dataset_name(own["output"]), outputFacets=facets)

    # A pattern stands for the folder that holds its matches, which is what another job wrote.
    folders = (re.sub(r"(^|/)[^/]*[*?\[].*", "", path) for path in inputs)
    return OperatorLineage(
        inputs=[InputDataset(*name) for name in dict.fromkeys(map(_dataset_name, folders))],
        outputs=list(map(written, _located(summary))),
    )


def _located(summary: Summary) -> list[Summary]:
    """The summary of each output that has a path or URL."""
    return [own for own in summary.get("outputs", {"": summary}).values() if own["output"]]


def _uri(path: str) -> str:
    return path if is_url(path) or path.startswith("file://") else f"file://{path}"


def _is_at(output: str, uri: str) -> bool:
    return _uri(output) == _uri(uri).rstrip("/")


def _dataset_name(path: str) -> tuple[str, str]:
    """(namespace, name), by OpenLineage's naming conventions."""
    if not is_url(path):
        return "file", os.path.abspath(os.path.expanduser(path.removeprefix("file://")))
    url = urlsplit(path)
    in_bucket = url.scheme in ("s3", "gs")
    name = url.path.strip("/") if in_bucket else url.path.rstrip("/")
    return f"{url.scheme}://{url.netloc}", name or "/"
