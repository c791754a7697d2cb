"""Placeholders for the globals that are not sent to workers, in a namespace that code inspects.

A lookup by a computed name must not silently miss a global that exists in the submitting process.
"""

import sys
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple, NoReturn

from mr_dag.errors import UserCodeError
from mr_dag.shipping.modules import is_installed

_BINARY_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHER_METHODS = (
    "eq ne lt le gt ge hash bool str repr format bytes int float complex index round neg pos abs "
    "invert len iter next contains getitem setitem delitem setattr enter exit fspath"
)

#: Python reserves this ``sys.monitoring`` id for no tool.
_TOOL_ID = 4

#: The error of each use of a placeholder in this process.
_errors: list[UserCodeError] = []


def raise_if_used() -> None:
    """Fail a task that used a placeholder, even if its code caught the error."""
    if _errors:
        raise _errors[0]


def monitor_type_calls() -> None:
    """Count ``type(placeholder)`` in the user's code as a use, since no method intercepts it."""
    if sys.monitoring.get_tool(_TOOL_ID) is None:
        sys.monitoring.use_tool_id(_TOOL_ID, "mr_dag")
        sys.monitoring.register_callback(_TOOL_ID, sys.monitoring.events.CALL, _check_call)
        sys.monitoring.set_events(_TOOL_ID, sys.monitoring.events.CALL)


def _check_call(code: CodeType, offset: int, function: object, argument: object) -> object:
    """``DISABLE`` turns the event off for one call site, so other calls cost nothing."""
    if function is not type or is_installed(code.co_filename):
        return sys.monitoring.DISABLE
    if sys._getframe(1).f_globals.get("__name__", "").startswith("mr_dag."):
        return sys.monitoring.DISABLE
    if issubclass(type(argument), _Placeholder):
        _record_and_raise(argument, ". To test its type, use isinstance() instead of type()")
    return None


class GlobalDescription(NamedTuple):
    """What code needs to filter a namespace's values, with nothing of their content."""

    error_message: str
    is_callable: bool
    #: The module and name of each class in the MRO of the value's type.
    type_names: list[tuple[str, str]]
    #: The same for the value's base classes, if it is a class.
    base_names: list[tuple[str, str]]
    #: ``None`` if the type computes its attributes.
    attribute_names: list[str] | None
    #: The names of a function or a class.
    metadata: dict[str, str]

    def create_placeholder(self) -> object:
        placeholder = (_CallablePlaceholder if self.is_callable else _Placeholder)()
        object.__setattr__(placeholder, "description", self)
        return placeholder


def describe_global(name: str, value: Any, reason: str) -> GlobalDescription:
    cls = type(value)
    is_class = issubclass(cls, type)
    metadata = ("__module__", "__name__", "__qualname__") if is_class or cls is FunctionType else ()
    return GlobalDescription(
        f"the global {name!r} was found by reflection, but {reason}",
        callable(value),
        [("types", "FunctionType")] if cls is FunctionType else _get_names(cls.__mro__),
        _get_names(value.__mro__[1:] if is_class else ()),
        None if hasattr(cls, "__getattr__") else dir(value),
        {attribute: getattr(value, attribute) for attribute in metadata},
    )


def _get_names(classes: Iterable[type]) -> list[tuple[str, str]]:
    return [(cls.__module__, cls.__name__) for cls in classes]


def _find_loaded_classes(names: list[tuple[str, str]]) -> tuple[type, ...]:
    values: Iterable[Any] = (
        getattr(sys.modules.get(module), "__dict__", {}).get(name) for module, name in names
    )
    return tuple(value for value in values if issubclass(type(value), type))


def _raise_error(placeholder: object, /, *arguments: object, **keywords: object) -> NoReturn:
    _record_and_raise(placeholder)


def _record_and_raise(placeholder: object, hint: str = "") -> NoReturn:
    description = object.__getattribute__(placeholder, "description")
    _errors.append(UserCodeError(description.error_message + hint))
    raise _errors[-1]


class _Placeholder:
    """Passes ``isinstance`` and ``callable`` tests as the value does. Any other use raises."""

    def __getattribute__(self, name: str) -> Any:
        description: GlobalDescription = object.__getattribute__(self, "description")
        if name == "__class__":
            return _find_loaded_classes(description.type_names)[0]
        if name == "__bases__" and description.base_names:
            return _find_loaded_classes(description.base_names)
        if name in description.metadata:
            return description.metadata[name]
        if description.attribute_names is not None and name not in description.attribute_names:
            raise AttributeError(name)
        _raise_error(self)


class _CallablePlaceholder(_Placeholder):
    __call__ = _raise_error


for _method in _OTHER_METHODS.split() + [
    prefix + operator for operator in _BINARY_OPERATORS.split() for prefix in ("", "r")
]:
    setattr(_Placeholder, f"__{_method}__", _raise_error)
