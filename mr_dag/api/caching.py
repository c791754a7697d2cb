"""Turn the option ``cache=`` into the cache that a job's tasks use.

A job without one does not import ``mr_dag.cache``.
"""

import os
import stat
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from mr_dag.api.options import Options
from mr_dag.api.rewrite import path_sets
from mr_dag.errors import OutputError
from mr_dag.plan.explain import explain
from mr_dag.plan.stages import Plan
from mr_dag.storage.filesystems import ARCHIVES
from mr_dag.storage.paths import as_text, is_url, redacted

if TYPE_CHECKING:
    from mr_dag.api.submit import Action
    from mr_dag.cache.reuse import Cache
    from mr_dag.cache.store import Store


def cache_for(
    action: Action, plan: Plan, options: Options, secrets: tuple[str, ...], runs: bool = True
) -> Cache | None:
    """Unless the job ``runs``, this changes nothing."""
    if options.cache is None:
        return None
    from mr_dag.cache.reuse import Cache
    from mr_dag.cache.stages import PlanCode

    store = _store(action, options)
    with store.reported():
        found = PlanCode(plan, action.destinations, store, _engine())
        if runs:
            found.save()
    # What they remember from before would hide the files that they read. A slot starts empty too.
    for function in found.memoized if runs and options.local else ():
        function.cache_clear()
    return Cache(store, found.code, secrets)


def explained(plan: Plan, cache: Cache | None, max_bad_records: float | None) -> str:
    """The plan as text, with what the cache will spare."""
    if cache is None:
        return explain(plan, {})
    from mr_dag.cache.forecast import forecast

    return explain(plan, forecast(plan, cache, max_bad_records))


def _store(action: Action, options: Options) -> Store:
    from mr_dag.cache.store import Store

    path, carried = as_text(options.cache)
    given = {**carried, **(options.cache_options or {})}
    outputs = [place for each in action.destinations.values() if (place := each.location())]
    store = Store.at(path, given or _borrowed_options(action, path), _mode(outputs))
    for output in outputs:
        if f"{redacted(store.address)}/".startswith(f"{output}/"):
            raise OutputError(
                f"the cache lies in the output {output}; give it a folder beside that"
            )
    return store


def _borrowed_options(action: Action, url: str) -> dict[str, Any] | None:
    """Those of the job's own paths in the same bucket, or else of the same kind; outputs first."""
    cache = urlsplit(url)
    candidates = (
        ((found.netloc == cache.netloc, paths.role == "output"), dict(paths.storage_options or {}))
        for paths in path_sets(action)
        for found in map(urlsplit, paths.paths[:1])
        # Another server must not be sent this one's password.
        if is_url(url) and found.scheme == cache.scheme
        if found.netloc == cache.netloc or cache.scheme in ("s3", "s3a", "gs", "gcs")
    )
    options = max(candidates, key=lambda candidate: candidate[0], default=(None, None))[1]
    if (
        options
        and (extra := options.get("s3_additional_kwargs", {})).get("StorageClass") in ARCHIVES
    ):
        options["s3_additional_kwargs"] = extra | {"StorageClass": "STANDARD"}
    return options


def _mode(outputs: list[str]) -> int:
    """An entry is closed to all who cannot enter the folder of each output."""
    if not outputs or not all(map(os.path.isabs, outputs)):
        return 0o600
    mode = 0o664
    folders = (folder for output in map(Path, outputs) for folder in (output, *output.parents))
    for found in (folder.stat().st_mode for folder in folders if os.path.exists(folder)):
        if not found & stat.S_IXOTH:
            mode &= 0o660 if found & stat.S_IXGRP else 0o600
    return mode


@cache
def _engine() -> str:
    from mr_dag.cluster.client.bootstrap import digest_of, read_package  # It imports Dask.

    return digest_of(read_package(Path(__file__).parents[1]))
