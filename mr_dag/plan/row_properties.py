"""Derive the ``RowProperties`` of a dataset from those of its parents."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_

from mr_dag import nodes
from mr_dag.errors import UserCodeError
from mr_dag.nodes import Node, RowProperties, Sample, Share
from mr_dag.operators.merged_rows import Merge
from mr_dag.protocol.planning import Split


def derive_properties(
    node: Node, properties: Mapping[Node, RowProperties], splits: Sequence[Split]
) -> RowProperties:
    """``properties`` has an entry for each parent of ``node``. ``splits`` are a source's."""
    if isinstance(node, nodes.Persisted):
        return node.properties
    if isinstance(node, nodes.Read):
        return RowProperties(() if node.reader.keyed else node.reader.get_column_names(splits))
    parents = [properties[parent] for parent in node.parents]
    depths = reduce(or_, (parent.sample_depths for parent in parents))
    if isinstance(node, Sample):
        depths = depths.copy()
        depths[_get_draw_id(node)] += 1
    return RowProperties(_derive_names(node, [parent.column_names for parent in parents]), depths)


def get_independent_share(node: Sample, parent: RowProperties) -> Share:
    """Return the share of ``node``, with a salt that no sample in its lineage has used.

    The records that passed an upstream sample would otherwise repeat the draws that selected them.
    """
    depth = parent.sample_depths[_get_draw_id(node)]
    return node.share._replace(salt=f"{node.share.salt} {depth}") if depth else node.share


def _get_draw_id(node: Sample) -> tuple[str, bool]:
    """The key's name is left out, since a step may rename a column between two samples."""
    return node.share.salt, node.key is not None


def _derive_names(node: Node, parent_names: list[tuple[str, ...]]) -> tuple[str, ...]:
    match node:
        case (
            nodes.Keyed()
            | nodes.Limit()
            | nodes.Permute()
            | nodes.Apply(kind="filter")
            | nodes.Join(how="semi" | "anti")
        ):
            return parent_names[0]
        case nodes.Union():
            return tuple(dict.fromkeys(name for names in parent_names for name in names))
        case nodes.Aggregate():
            return (*node.by, *(name for name, _, _ in node.outputs))
        case nodes.Join(merge=True):
            with suppress(UserCodeError):  # The task that merges such rows reports the conflict.
                return tuple(Merge.of(node).merge_fields(*map(dict.fromkeys, parent_names)))
    return ()
