"""Rebuild an enum from its members' state, without calling its ``__new__`` or ``__init__``.

cloudpickle keeps only each member's value, which need not be its constructor's arguments.
"""

import enum
from collections.abc import Callable
from typing import Any

#: Attributes that the ``enum`` module sets on a member.
_INTERNAL_ATTRIBUTES = frozenset(
    {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}
)


def get_member_attributes(cls: enum.EnumType) -> dict[str, dict[str, Any]]:
    """Return the user's attributes of each member that has some, by the member's name."""
    members: dict[str, Any] = dict(cls.__members__)
    return {
        name: {key: value for key, value in vars(member).items() if key not in _INTERNAL_ATTRIBUTES}
        for name, member in members.items()
        if vars(member).keys() - _INTERNAL_ATTRIBUTES
    }


def get_skeleton_arguments(cls: Any) -> tuple[Any, ...]:
    """Return the arguments of ``create_enum`` for a copy of ``cls``."""
    members = {
        name: (member._value_, _get_mixin_arguments(cls._member_type_, member))
        for name, member in cls.__members__.items()
    }
    body = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    return type(cls), cls.__name__, cls.__bases__, body, cls._member_type_, members


def get_state(cls: Any, attributes: dict[str, Any]) -> tuple[Any, ...]:
    """Return the state for ``fill_enum``, given the class ``attributes`` that cloudpickle found."""
    attributes = {name: value for name, value in attributes.items() if name not in cls.__members__}
    value_aliases = {
        value: member
        for value, member in cls._value2member_map_.items()
        if member._name_ in cls.__members__ and value != member._value_
    }
    return attributes, get_member_attributes(cls), value_aliases


def _get_mixin_arguments(mixin: Any, member: Any) -> tuple[Any, ...]:
    if mixin.__new__ is object.__new__:
        return ()
    if hasattr(mixin, "__getnewargs__"):
        return tuple(mixin.__getnewargs__(member))
    if mixin.__reduce__ is not object.__reduce__:
        return tuple(mixin.__reduce__(member)[1])
    return (member._value_,)


def create_enum(
    metaclass: Any,
    name: str,
    bases: tuple[type, ...],
    body: dict[str, Any],
    mixin: Any,
    members: dict[str, tuple[Any, tuple[Any, ...]]],
) -> Any:
    def create_member(cls: type, member_name: str) -> Any:
        value, arguments = members[member_name]
        member = mixin.__new__(cls, *arguments)
        if isinstance(member, list | dict | set):
            mixin.__init__(member, *arguments)
        member._value_ = value
        return member

    namespace = metaclass.__prepare__(name, bases)
    namespace.update(body, __new__=create_member, __init__=lambda *_: None)
    # The ``enum`` module wraps the arguments of a tuple's constructor in another tuple.
    if mixin is tuple:
        namespace["__new__"] = lambda cls, arguments: create_member(cls, *arguments)
    namespace.update({member_name: member_name for member_name in members})
    cls = metaclass(name, bases, namespace)
    del cls.__init__, cls.__new_member__
    return cls


def fill_enum(cls: Any, state: tuple[Callable[[type, Any], object], Any, Any, Any]) -> None:
    fill_class, attributes, member_attributes, value_aliases = state
    fill_class(cls, (attributes, {}))
    for name, values in member_attributes.items():
        vars(cls[name]).update(values)
    cls._value2member_map_.update(value_aliases)
