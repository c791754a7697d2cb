import mr_dag as mr
from mr_dag.operators.join_table import JoinTable
from mr_dag.task import slot_cache


def test_a_slot_builds_the_table_once_and_no_counter_shows_it(monkeypatch, tmp_path):
    built, build = [], JoinTable.__init__
    monkeypatch.setattr(JoinTable, "__init__", lambda *a: built.append(build(*a)))
    left = mr.from_items([{"id": n} for n in range(12)], splits=6)
    right = mr.from_items([{"id": 1, "name": "one"}])
    joined = left.join(right, "id", how="left", merge=True, broadcast=True)

    once = joined.write_jsonl(tmp_path / "once").run(local=True)
    assert len(built) == 1
    rows = mr.read_jsonl(tmp_path / "once").collect(local=True)
    assert rows == [{"id": n, "name": "one" if n == 1 else None} for n in range(12)]

    monkeypatch.setattr(slot_cache, "_stage", lambda assignment: assignment.launch.attempt)
    each = joined.write_jsonl(tmp_path / "each").run(local=True)
    assert len(built) == 7
    assert once.counters == each.counters
