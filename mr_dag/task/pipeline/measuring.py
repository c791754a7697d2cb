"""The lines of a fused loop that measure what it emits, and copy what could change later.

They do what ``size_of`` and ``snapshot`` do, in a third of the time for flat records.
"""

from mr_dag.records.object_sizes import OBJECT_BYTES

#: A string of up to this length is paid for by the limit on a batch's records.
SHORT = 256


def measuring(name: str, copy: bool = False) -> list[str]:
    """Lines that take the bytes of a variable from ``room``, and with ``copy`` snapshot it."""
    other = f"{name} = snapshot({name}); " * copy + f"room -= size_of({name})"
    text = [f"if len({name}) > {SHORT}: room -= len({name})"]

    def container(parts: str, mutable: bool) -> list[str]:
        return [
            f"room -= {OBJECT_BYTES} * len({name})",
            f"for part in {parts}:",
            "    if type(part) is str: room -= len(part)",
            "    elif type(part) not in SCALARS:",
            f"        if type(part) is not bytes: {other}; break",
            "        room -= len(part)",
            *[f"else: {name} = {name}.copy()"] * (copy and mutable),
        ]

    branches = {
        "if kind is str or kind is bytes:": text,
        "elif kind is tuple:": container(name, mutable=False),
        "elif kind is dict:": container(f"{name}.values()", mutable=True),
        "elif kind is list:": container(name, mutable=True),
        "elif kind not in SCALARS:": [other],
    }
    lines = [f"kind = type({name})"]
    for head, body in branches.items():
        lines += [head, *(f"    {line}" for line in body)]
    return lines
