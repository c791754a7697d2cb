"""Refuse a template that stands where Airflow cannot render it, such as inside a lambda.

The job would compare its records with the text ``{{ ds }}``, and succeed with a wrong output.
"""

import gc
import re
from collections.abc import Collection, Iterator
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import jinja2
from jinja2 import nodes

from mr_dag.airflow import templates
from mr_dag.api.job import Job
from mr_dag.nodes import name_of
from mr_dag.shipping.bytecode import outline, variables
from mr_dag.shipping.modules import is_users
from mr_dag.storage.paths import redacted

_JINJA = jinja2.Environment(extensions=["jinja2.ext.do"])
_CONTAINERS = (
    *(list, tuple, set, frozenset, re.Pattern, attrgetter, itemgetter, methodcaller),
    *(MethodType, BuiltinMethodType, staticmethod, classmethod, property),
)


def refuse_in_functions(job: Job, known: Collection[str]) -> None:
    """``known`` are the names that Airflow gives to templates."""
    for function in templates.functions(job):
        for text in _texts(function):
            if _is_airflow_template(text, known):
                raise ValueError(
                    f"the function {name_of(function)} holds the text {redacted(text)!r:.100}, "
                    "and Airflow renders no template inside a function. Pass it as an argument: "
                    'functools.partial(function, day="{{ ds }}"), or, under @task.mapreduce, take '
                    "ds as a parameter. To keep the braces, pass literal(...) through partial."
                )


def refuse_in_fields(job: Job, known: Collection[str]) -> None:
    """For a job that a function has returned, which is too late for Airflow to render."""
    for value in templates.extract(job).values():
        for text in _texts(value):
            if _is_airflow_template(text, known):
                raise ValueError(
                    f"the job holds the text {redacted(text)!r:.100}, and a job that a function "
                    "returns is not rendered. Take the value as a parameter of that function. "
                    "To keep the braces, pass literal(...) through partial."
                )


def _is_airflow_template(text: str, known: Collection[str]) -> bool:
    """Braces also stand in format strings, patterns and a user's own Jinja, with other names."""
    if "{{" not in text and "{%" not in text:
        return False
    try:
        names = list(_JINJA.parse(text).find_all(nodes.Name))
    except jinja2.TemplateSyntaxError:
        return False
    free = {name.name for name in names} - {name.name for name in names if name.ctx != "load"}
    return bool(free) and all(name in known for name in free)


def _texts(start: object) -> Iterator[str]:
    """The strings that a value can reach through the user's own code and data."""
    seen: dict[tuple[int, frozenset[str]], object] = {}
    # With each value go the names and strings in the function that it was reached from.
    stack: list[tuple[object, frozenset[str]]] = [(start, frozenset())]
    while stack:
        value, words = stack.pop()
        if isinstance(value, str):
            yield value
        elif not isinstance(value, int | float | bytes) and (id(value), words) not in seen:
            seen[id(value), words] = value
            if isinstance(value, FunctionType):
                code = outline(value.__code__)
                words = frozenset(code.names + code.strings)
            stack += ((part, words) for part in _parts(value, words))


def _parts(value: Any, words: frozenset[str]) -> Collection[object]:
    if isinstance(value, FunctionType):
        return list(_referenced_by(value)) if is_users(value.__module__ or "__main__") else ()
    if isinstance(value, dict):
        # Settings often hold a templated path beside the one value that the function reads.
        return [value[word] for word in words if word in value] or value.values()
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, _CONTAINERS):
        return gc.get_referents(value)
    if isinstance(value, ModuleType):
        named = [item for name, item in vars(value).items() if name in words]
        return named if named and is_users(value.__name__) else ()
    if isinstance(value, type):
        own = [vars(base) for base in value.__mro__ if is_users(base.__module__)]
        return [{k: v for members in own for k, v in members.items() if k != "__doc__"}]
    attributes = getattr(value, "__dict__", {})
    if is_users(type(value).__module__):
        return [attributes, type(value)]
    return [attributes["__wrapped__"]] if "__wrapped__" in attributes else ()


def _referenced_by(function: FunctionType) -> Iterator[object]:
    yield from (text for text in outline(function.__code__).strings if text != function.__doc__)
    yield from (value for _, _, value in variables(function))
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
