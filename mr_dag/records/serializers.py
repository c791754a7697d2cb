"""Find and run the serializers and exclusions that a pydantic model or dataclass declares.

It reads the class's core schema, which has decorators, annotations and configuration in one form,
and does not import pydantic.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

type Schema = Mapping[str, Any]

_NON_SCHEMA_KEYS = ("metadata", "default", "config", "expected", "serialization")
_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "pydantic_extra_types")


class Serializers(NamedTuple):
    """A mode is pydantic's: ``"json"`` if a serializer runs only for JSON, else ``"python"``."""

    #: The mode for the whole object, if a serializer covers more than one field.
    model_mode: str | None
    #: The fields to serialize in each mode.
    fields_by_mode: dict[str, set[str]]

    def apply(self, record: Any, row: dict[str, Any]) -> dict[str, Any]:
        """``row`` holds the attributes of ``record``. Those with no serializer are unchanged."""

        def dump(mode: str, include: set[str] | None = None) -> Any:
            # A warning would quote the value.
            return record.__pydantic_serializer__.to_python(
                record, mode=mode, include=include, by_alias=False, warnings=False
            )

        if self.model_mode:
            value = dump(self.model_mode)
            is_row = isinstance(value, dict) and not getattr(record, "__pydantic_root_model__", 0)
            return value if is_row else {"root": value}
        for mode, names in self.fields_by_mode.items():
            values = dump(mode, names)
            row = {n: values.get(n, v) for n, v in row.items() if n in values or n not in names}
        return row


def find_serializers(cls: Any) -> Serializers | None:
    """``None`` if the attributes of ``cls`` can be written as they are."""
    if not hasattr(cls, "__pydantic_core_schema__"):
        return None
    root = dict(cls.__pydantic_core_schema__)
    definitions = {schema["ref"]: schema for schema in root.pop("definitions", ())}
    model_modes: set[str] = set()
    schema: Schema = root
    # Validators and references wrap the schema that lists the fields.
    while "schema" in schema or "schema_ref" in schema:
        model_modes.update(_get_modes(schema))
        if schema.get("root_model"):
            model_modes.update(_find_modes(schema["schema"], definitions, set()))
            return Serializers(min(model_modes), {}) if model_modes else None
        schema = schema.get("schema") or definitions[schema["schema_ref"]]
    model_modes.update(_find_modes(schema.get("extras_schema"), definitions, set()))
    fields = schema.get("fields", {})
    if isinstance(fields, list):
        fields = {field["name"]: field for field in fields}
    computed = {field["property_name"]: field for field in schema.get("computed_fields", ())}
    fields_by_mode: dict[str, set[str]] = {}
    for name, field in (fields | computed).items():
        if mode := min(_find_modes(field, definitions, set()), default=None):
            fields_by_mode.setdefault(mode, set()).add(name)
    if model_modes:
        return Serializers(min(model_modes.union(fields_by_mode)), {})
    return Serializers(None, fields_by_mode) if fields_by_mode else None


def _get_modes(schema: Schema) -> Iterator[str]:
    if schema.get("serialization_exclude") or schema.get("serialization_exclude_if"):
        yield "python"
    serializer = schema.get("serialization", {})
    function = serializer.get("function")
    # pydantic's own serializers, as for ``Path`` or ``SecretStr``, would only discard the type.
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    if function and package not in _PYDANTIC_PACKAGES:
        yield "json" if serializer.get("when_used", "").startswith("json") else "python"


def _find_modes(node: Any, definitions: dict[str, Schema], visited: set[str]) -> Iterator[str]:
    """The modes of the serializers at any depth, except inside a nested pydantic object."""
    children: list[Any] = []
    if isinstance(node, list | tuple):
        children += node
    elif isinstance(node, dict) and not isinstance(node.get("type"), str):
        children += node.values()
    elif isinstance(node, dict):
        yield from _get_modes(node)
        if (reference := node.get("schema_ref")) and reference not in visited:
            visited.add(reference)
            children.append(definitions.get(reference))
        elif not hasattr(node.get("cls"), "__pydantic_core_schema__"):
            children += (child for key, child in node.items() if key not in _NON_SCHEMA_KEYS)
    for child in children:
        yield from _find_modes(child, definitions, visited)
