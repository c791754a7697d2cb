"""A job that adds what its output lacks must not, when run again, replace its rows with none."""

import pytest

import mr_dag as mr
from mr_dag.api.job_defaults import Consulted, JobDefaults
from mr_dag.shipping.bundle import fingerprint
from tests.output.driving import appending

ONE, BOTH = [{"id": 1}], [{"id": 1}, {"id": 2}]


def missing_from(seen):
    return mr.from_items(BOTH).join(seen, "id", how="anti")


@pytest.mark.parametrize(
    "query",
    [
        "select * from t",
        pytest.param("select id from seen", marks=pytest.mark.slow),
        pytest.param(
            "select 1 as id union all select 2 where (select count(*) from T) > 1",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_database(query, db, caplog):
    mr.from_items(ONE).write_sql("t", db.uri).run(local=True)
    db("create view seen as select * from t")
    job = missing_from(mr.read_sql(query, db.uri)).write_sql("t", db.uri, "append")
    for runs in (True, False):
        assert bool(job.run(local=True, job_id="try-1", append_id="task").attempts) == runs
    assert "which the job also reads" in caplog.text
    with pytest.raises(mr.OutputError, match="would now read the rows that it is to replace"):
        job.run(local=True, job_id="cleared", append_id="task")
    assert db("select id from t order by id") == [(1,), (2,)]


def test_another_table_of_the_database_is_an_input_like_any_other(db):
    job = mr.read_sql("select * from source", db.uri, "id").write_sql("t", db.uri, "append")
    for rows in (ONE, BOTH):
        mr.from_items(rows).write_sql("source", db.uri, "overwrite").run(local=True)
        job.run(local=True, job_id="nightly")
        assert db("select count(*) from t") == [(len(rows),)]


def test_a_table_that_is_read_through_persist(tmp_path):
    mr.from_items(ONE).write_delta(tmp_path).run(local=True)
    for _ in range(2):
        seen = mr.read_delta(tmp_path).persist(local=True).map(dict).persist(local=True)
        missing_from(seen).write_delta(tmp_path, "append").run(local=True, job_id="nightly")
        assert mr.read_delta(tmp_path).sort("id").collect(local=True) == BOTH


@pytest.mark.parametrize("sink", ["delta", "sql"])
def test_the_other_outputs_of_such_a_job_keep_their_rows(sink, tmp_path):
    append, written = appending(sink, tmp_path)
    append(mr.from_items(ONE)).run(local=True)
    new = missing_from(written)
    job = mr.together(log=new.write_jsonl(tmp_path / "log", mode="append"), table=append(new))
    job.run(local=True, job_id="nightly")
    with pytest.raises(mr.OutputError, match="its other outputs would now be made from other"):
        job.run(local=True, job_id="nightly")
    assert mr.read_jsonl(tmp_path / "log").collect(local=True) == [{"id": 2}]


def test_a_folder_that_is_read_through_persist(tmp_path):
    mr.from_items(ONE).write_jsonl(tmp_path).run(local=True)
    job = missing_from(mr.read_jsonl(tmp_path).persist(local=True))
    with pytest.raises(mr.OutputError, match="holds this job's input"):
        job.write_jsonl(tmp_path, mode="append").run(local=True, job_id="nightly")


@pytest.mark.parametrize("sink", ["jsonl", "delta", "sql"])
def test_a_watermark_that_is_collected_while_the_job_is_built(sink, tmp_path):
    append, written = appending(sink, tmp_path)
    append(mr.from_items(ONE)).run(local=True)

    def run(job_id):
        with JobDefaults(local=True).applied():
            newest = max(row["id"] for row in written.collect())
            job = append(mr.from_items(BOTH).filter(lambda row: row["id"] > newest))
        return job.run(local=True, job_id=job_id, append_id="task")

    assert run("try-1").attempts
    assert not run("try-1").attempts
    with pytest.raises(mr.OutputError, match="would now read the rows that it is to replace"):
        run("cleared")
    assert written.sort("id").collect(local=True) == BOTH


def test_what_was_collected_is_not_in_the_fingerprint():
    def build(*consulted):
        with JobDefaults(consulted=Consulted(consulted)).applied():
            return mr.from_items(ONE).write_jsonl("out")

    assert fingerprint(build("version 1")) == fingerprint(build("version 2"))
