from tests.master.script import Script, maps, on, reduces


def test_maps_run_on_their_holders():
    s = Script("a b c")
    s.submit(maps([on("c"), on("a"), on("b")]), locality_wait=0)
    assert s.placed() == [(0, 0, "c"), (0, 1, "a"), (0, 2, "b")]


def test_a_worker_waits_then_reads_from_its_rack_then_from_anywhere():
    s = Script()
    for worker, rack in [("a", "left"), ("b", "left"), ("c", "right")]:
        s.join(worker, rack=rack)
    s.submit(maps([on("a", worker_local=True)] * 3), locality_wait=2)
    for seconds, workers in [(0.75, "a"), (0.25, "ab"), (0.75, "ab"), (0.25, "abc")]:
        s.wait(seconds)
        assert "".join(launch.worker for launch in s.running) == workers
    assert [launch.holders for launch in s.running] == [(), ("a",), ("a",)]
    s.finish()
    assert s.status().counters == {f"mr.locality.{k}": 1 for k in ("host", "rack", "remote")}


def test_the_wait_is_paid_once():
    s = Script("a b")
    s.submit(maps([on("a")] * 9))
    s.wait(3)
    s.win(s.at("a"))
    assert [launch.worker for launch in s.win(s.at("b"))] == ["b"]


def test_nothing_waits_for_a_holder_that_is_stuck():
    s = Script("a b")
    s.submit(maps([on("a")] * 2 + [on("b")] * 4), backups=False)
    for _ in range(4):
        s.wait(1)
        s.win(s.at("b"), seconds=1)
    assert s.placed() == [(0, 0, "a"), (0, 1, "b")]


def test_nothing_waits_for_a_host_outside_the_cluster():
    s = Script("a")
    s.submit(maps([on("z")]))
    assert s.status().attempts[0].locality == "remote"


def test_a_host_takes_first_what_no_other_can():
    s = Script("a")
    s.submit(maps([on("a", "b"), on("a")]))
    assert s.placed() == [(0, 1, "a")]


def test_losing_the_last_holder_names_the_files():
    s = Script("a b c")
    s.submit(
        maps(
            [
                on("a", "b", worker_local=True, label="two.log"),
                on("a", worker_local=True, label="one.log"),
            ]
        )
    )
    s.leave("a")
    s.wait(21)
    failure = s.status().failure
    assert failure.error == "InputError"
    assert "one.log" in failure.message
    assert "two.log" not in failure.message


def test_a_holder_may_come_back():
    s = Script("a b")
    s.submit(maps([on("a", worker_local=True)]))
    s.leave("a")
    s.wait(15)
    s.join("a2")
    assert s.placed() == [(0, 0, "a2")]


def test_a_split_that_cannot_be_streamed_waits_for_its_holder():
    s = Script("a b")
    s.submit(maps([on("a", worker_local=True)] * 2), locality_wait=0, max_attempts=1, backups=False)
    s.fail(s.at("b"), "holder")
    s.wait(5)
    assert s.placed() == [(0, 0, "a")]
    s.finish()
    assert s.status().state == "succeeded"


def test_a_host_that_has_lost_its_replica_is_no_holder():
    s = Script("a b")
    s.submit(maps([on("a", "b", worker_local=True, label="x.log")]), max_attempts=1)
    s.fail(s.at("a"), "holder", "InputError")
    s.fail(s.at("b"), "holder", "InputError", "no such file")
    assert s.status().failure.message == "x.log: no such file"


def test_reducers_run_near_their_heavy_partitions():
    s = Script("a b c")
    s.submit(maps(3), reduces(3))
    for worker, partition in zip("abc", (2, 0, 1), strict=True):
        s.win(s.at(worker), output_bytes=100, heavy=((partition, 90),))
    reducers = s.master._job("j").stages[1].tasks
    assert [task.hosts for task in reducers] == [("b",), ("c",), ("a",)]
    assert s.placed() == [(1, 0, "b"), (1, 1, "c"), (1, 2, "a")]


def test_a_reducer_runs_on_the_host_with_most_map_output():
    s = Script("a b c")
    s.submit(maps(3), reduces(1))
    for worker, size in zip("abc", (1, 100, 1), strict=True):
        s.win(s.at(worker), output_bytes=size)
    assert s.placed() == [(1, 0, "b")]


def test_a_narrow_reader_follows_its_input():
    s = Script("a b")
    s.submit(maps([on("b"), on("a")]), reduces(2, (0, "narrow")))
    s.finish(0)
    assert s.placed() == [(1, 0, "b"), (1, 1, "a")]


def test_a_small_job_stays_on_the_worker_that_has_loaded_its_code():
    s = Script("a a2 a3")
    s.submit(maps(1), reduces(1))
    (first,) = s.running
    s.win()
    assert [launch.worker for launch in s.running] == [first.worker]
