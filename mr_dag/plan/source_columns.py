"""Follow a source's columns through a job's steps, so that the sink can keep their types."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from mr_dag import nodes
from mr_dag.nodes import Node
from mr_dag.output.formats.base import SourceColumns
from mr_dag.output.formats.parquet.schemas import union
from mr_dag.protocol.planning import Split
from mr_dag.records.nested import children


def columns_after(
    node: Node, known: Mapping[Node, SourceColumns | None], splits: Sequence[Split]
) -> SourceColumns | None:
    """``known`` holds the answer for the node's parents, and ``splits`` are those of a source."""
    if isinstance(node, nodes.Persisted):
        return node.columns
    if isinstance(node, nodes.Read):
        schema = node.reader.schema(splits)
        return None if schema is None else SourceColumns(schema, unchanged=not node.reader.keyed)
    parents = [columns for parent in node.parents if (columns := known[parent])]
    if not parents:
        return None
    schema = parents[0].schema
    match node:
        case nodes.Keyed() | nodes.Limit() | nodes.Permute() | nodes.Apply(kind="filter"):
            return parents[0]
        case nodes.Apply(kind="map_batches"):
            # A batch has the types that the user gave it, but pairs never show that they are a map.
            schema = pa.schema(field for field in schema if _holds_map(field.type))
        case nodes.MapReduce():
            # A total that fits a narrow type tonight may not tomorrow, and the partitions of a
            # table must agree. So only the types stay that no values could show.
            schema = pa.schema(f for f in schema if _holds_map(f.type) or f.type == pa.uint64())
        case nodes.Aggregate():
            schema = pa.schema(field for field in schema if field.name in node.by)
        case nodes.Join(how="semi" | "anti"):
            return known[node.parents[0]]
        case nodes.Union() if all(known[parent] == parents[0] for parent in node.parents):
            return parents[0]
        case nodes.CoGroup() | nodes.Union():
            schema = union([side.schema for side in parents])
    return SourceColumns(schema, unchanged=False)


def _holds_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(map(_holds_map, children(kind).values()))
