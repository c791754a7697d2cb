"""Extract a job's paths and parameters for Airflow to render, and put the results back.

The job itself cannot be a template field: Airflow would call its functions, and show its
credentials in the rendered view.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from airflow.sdk import XComArg, conf, literal
from airflow.sdk.log import mask_secret

from mr_dag.api.job import Job
from mr_dag.api.rewrite import JobRewriter
from mr_dag.protocol.rewriting import PathSet
from mr_dag.storage.paths import redacted, url_secrets

_Literal = type(literal(None))


def extract(job: Job) -> dict[str, Any]:
    """Every path, and every parameter that holds a template, by a name that the UI shows."""
    fields: dict[str, Any] = {}

    def note(name: str, value: Any, is_path: bool) -> Any:
        if _is_template(value):
            fields[name] = value
        elif is_path:
            fields[name] = redacted(value)
        return value

    _visit(job, note)
    return fields


def put_back(job: Job, rendered: dict[str, Any]) -> Job:
    def fill(name: str, value: Any, is_path: bool) -> Any:
        if not _is_template(value):
            return value
        if is_path and rendered[name] in ("", None):
            raise ValueError(f"the path {value!r} was rendered as nothing")
        return str(rendered[name]) if is_path else rendered[name]

    return _visit(job, fill)


def functions(job: Job) -> list[Any]:
    """The job's functions, sources and sinks, without the parameters that ``extract`` takes."""
    rewriter = JobRewriter(parameter=lambda name, value: None if _is_template(value) else value)
    rewriter.job(job)
    return rewriter.functions


def unwrap_literals(job: Job) -> Job:
    """For a job that Airflow does not render."""
    return JobRewriter(parameter=lambda name, value: _unwrapped(value)).job(job)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, _Literal):
        return value.value
    if not _is_template(value) or isinstance(value, str | XComArg):
        return value
    if isinstance(value, dict):
        return {key: _unwrapped(item) for key, item in value.items()}
    return getattr(value, "_make", type(value))(map(_unwrapped, value))


def mask_urls(field: object) -> None:
    """Have Airflow hide the secrets of the URLs in a rendered field."""
    # Each secret costs more than the last, so stop where Airflow cuts the field off.
    room = conf.getint("core", "max_templated_field_length")
    for text in _texts(field):
        for secret in url_secrets(text):
            mask_secret(secret)
        if (room := room - len(redacted(text))) < 0:
            return


def _texts(value: object) -> Iterator[str]:
    """In the order in which Airflow shows them."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts([(key, value[key]) for key in sorted(value, key=str)])
    elif isinstance(value, list | tuple | set):
        for item in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _texts(item)


def _visit(job: Job, change: Callable[[str, Any, bool], Any]) -> Job:
    uses: Counter[str] = Counter()

    def unique(name: str) -> str:
        uses[name] += 1
        return name if uses[name] == 1 else f"{name} {uses[name]}"

    def paths(old: PathSet) -> PathSet:
        return old._replace(paths=tuple(change(unique(old.role), path, True) for path in old.paths))

    return JobRewriter(paths, lambda name, value: change(unique(name), value, False)).job(job)


def _is_template(value: object) -> bool:
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, dict):
        return any(map(_is_template, value.values()))
    if isinstance(value, list | tuple | set):
        return any(map(_is_template, value))
    return isinstance(value, XComArg | _Literal)
