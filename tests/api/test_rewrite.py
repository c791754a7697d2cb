from dataclasses import dataclass
from functools import partial

import mr_dag as mr
from mr_dag.api.dataset import Dataset
from mr_dag.api.rewrite import JobRewriter, path_sets
from mr_dag.nodes import Node


def f(*args, day):
    pass


def test_every_function_of_a_job_is_met_once_and_in_order():
    def bound(day):
        return partial(f, day=day)

    top = mr.top(1, key=bound(6))
    rows = mr.read_csv("a", types={"n": bound(0)})
    job = (
        rows.map_reduce(*map(bound, range(1, 6)))
        .map_reduce(len, top, top)
        .aggregate("k", best=("n", mr.top(1, key=bound(7))))
        .sort(bound(8))
        .join(mr.read_parquet("b", filters=[("day", "=", 9)]), left_on=bound(10), right_on="k")
        .join(rows, left_on="k", right_on=bound(11))
        .map(bound(12))
        .write_text("out", require=bound(13))
    )
    copy = JobRewriter(parameter=lambda name, value: value + 100).job(job)
    seen = []
    JobRewriter(parameter=lambda name, value: seen.append(value)).job(copy)
    assert seen == list(range(100, 114))


def test_a_new_node_with_any_number_of_parents_is_rewritten():
    @dataclass(frozen=True, eq=False)
    class Union(Node):
        def describe(self):
            return "union()"

    a, b = mr.read_text("a").node, mr.read_text([mr.on_workers("w"), "b"]).node
    job = Dataset(Union((a, b, a))).write_text("out")
    copy = JobRewriter(lambda old: old._replace(paths=tuple(map(str.upper, old.paths)))).job(job)
    assert [each.paths for each in path_sets(copy)] == [("A",), ("B",), ("W",), ("OUT",)]
    assert copy.nodes[-1].parents[0] is copy.nodes[-1].parents[2]
