"""Faults on hosts that share nothing but a switch and the output folder."""

import errno
import os

import msgspec
import pytest

import mr_dag as mr
from mr_dag.master.checkpoint import HEADER
from mr_dag.output.folder import metadata
from mr_dag.records import map_file
from tests.cluster.processes import until
from tests.hosts import network
from tests.hosts.rig import PARTITIONS, Gate, assert_exact, rig, word_count

pytestmark = pytest.mark.skipif(not network.available(), reason="making hosts needs root on Linux")
FILES = 12


def phases(quick=None):
    """Both phases, of which the default suite runs only one."""
    marks = {phase: [] if phase == quick else [pytest.mark.slow] for phase in ("map", "reduce")}
    return pytest.mark.parametrize("phase", [pytest.param(p, marks=m) for p, m in marks.items()])


@pytest.fixture(scope="module")
def shared_rig(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("hosts"), heartbeat_deadline="6s") as made:
        yield made


@pytest.fixture
def hosts(shared_rig):
    shared_rig.mend()
    yield shared_rig
    print(shared_rig.dask.logs()[-20_000:])


@pytest.fixture
def halfway(hosts, tmp_path, phase):
    run = Halfway(hosts, tmp_path, phase)
    yield run
    run.gate.open()


class Halfway:
    """A job in which each host has finished one task of a phase, and has begun another."""

    def __init__(self, hosts, folder, phase, replicas=2, backups=False):
        self.hosts, self.victim = hosts, hosts.hosts[0]
        paths, self.counts = hosts.spread(folder.name, FILES, replicas)
        self.gate = Gate(folder, phase)
        self.job = word_count(paths, folder, phase)
        self.handle = self.job.submit(hosts.dask.client, backups=backups)
        try:
            until(lambda: self.gate.waiting() == len(hosts.hosts) or self.handle.status().done)
        except TimeoutError:
            print(*self.handle.status(attempts=True).attempts, sep="\n")
            self.handle.cancel()
            raise
        assert self.handle.status().state == "running", self.handle.status().failure

    def go_on_until_noticed(self):
        self.gate.open()
        until(lambda: self.handle.status().failed_workers)

    def finish(self):
        """Check the output, and return the victim's attempts."""
        self.gate.open()
        result = self.handle.result(timeout=200)
        assert_exact(result, self.counts)
        self.hosts.mend()
        until(lambda: not self.hosts.scratch_files())
        return [attempt for attempt in result.attempts if attempt.host == self.victim.name]


def outcomes(attempts, phase):
    return [attempt.outcome for attempt in attempts if attempt.phase == phase]


def test_maps_run_where_their_files_are(hosts, tmp_path):
    paths, counts = hosts.spread("even", 60, replicas=1)
    assert [len(list(host.disk.glob("even/*"))) for host in hosts.hosts] == [20, 20, 20]
    assert not list(hosts.mount.iterdir())
    result = word_count(paths, tmp_path).run(hosts.dask.client)
    assert_exact(result, counts)
    maps = [a.locality for a in result.attempts if (a.phase, a.outcome) == ("map", "won")]
    assert result.counters["mr.locality.host"] == maps.count("host") >= 0.95 * len(maps) > 50


def test_other_hosts_stream_from_a_busy_holder(hosts, tmp_path):
    paths, counts = hosts.spread("uneven", 1, replicas=1)
    (original,) = hosts.hosts[0].disk.glob("uneven/*")
    original.write_text(original.read_text() * 10)
    result = word_count(paths, tmp_path).run(hosts.dask.client, locality_wait=0)
    assert_exact(result, type(counts)({word: 10 * count for word, count in counts.items()}))
    assert result.counters["mr.locality.remote"] > 0


@phases("reduce")
def test_a_host_is_killed(hosts, halfway, phase):
    hosts.kill_worker(halfway.victim)
    attempts = halfway.finish()
    assert set(outcomes(attempts, "map")) == {"lost"}
    assert outcomes(attempts, "reduce") == (["won", "lost"] if phase == "reduce" else [])


@phases()
def test_a_worker_is_killed_and_restarted(hosts, halfway, phase):
    hosts.kill_worker(halfway.victim)
    halfway.gate.open()
    hosts.mend()
    attempts = halfway.finish()
    assert outcomes(attempts, phase)[1] == "lost"
    assert attempts[0].outcome == "won", "its finished maps are kept"


@phases("map")
def test_a_worker_freezes_and_comes_back(hosts, halfway, phase):
    hosts.workers[halfway.victim.name].freeze()
    halfway.go_on_until_noticed()
    hosts.mend()
    assert outcomes(halfway.finish(), phase)[1] == "lost"


@phases("reduce")
def test_a_host_is_cut_off_and_comes_back(hosts, halfway, phase):
    halfway.victim.cut_off()
    halfway.go_on_until_noticed()
    hosts.mend()
    assert outcomes(halfway.finish(), phase)[1] == "lost"


@phases()
def test_a_host_is_cut_off_for_good_with_backups_on(hosts, tmp_path, phase):
    run = Halfway(hosts, tmp_path, phase, backups=True)
    run.victim.cut_off()
    assert outcomes(run.finish(), phase)[-1] in ("lost", "killed")


@phases("map")
def test_a_disk_is_wiped_of_input_and_map_output(halfway):
    halfway.victim.wipe()
    assert halfway.finish()[0].outcome == "lost"


@phases("reduce")
def test_a_byte_flips_in_each_partition_of_a_map_output(halfway):
    for merged in halfway.victim.disk.glob("scratch/*/job-*/*/0-*.merged-*"):
        merged.unlink()  # It is a sound copy, which would be read in place of the damaged file.
    file = min(halfway.victim.disk.glob("scratch/*/job-*/*/0-*"), key=os.path.getmtime)
    content = bytearray(file.read_bytes())
    # A set, since small partitions share a frame.
    for frame in {
        next(map_file.read_frames(str(file), range(n, n + 1))) for n in range(PARTITIONS)
    }:
        content[content.index(frame) + len(frame) // 2] ^= 1
    file.write_bytes(content)
    assert "lost" in outcomes(halfway.finish(), "map")


@phases("map")
def test_a_disk_fills_up(halfway, phase):
    filler = halfway.victim.disk / "filler"
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        filler.write_bytes(bytes(65 << 20))
    try:
        attempts = halfway.finish()
    finally:
        filler.unlink()
    # These reducers are too small to spill.
    assert ("failed" in outcomes(attempts, phase)) == (phase == "map")


@phases("reduce")
def test_the_scheduler_is_killed(hosts, halfway, phase, tmp_path):
    finished = len(hosts.hosts) + (FILES if phase == "reduce" else 0)
    until(lambda: tasks_in_journal(tmp_path / "out") == finished)
    hosts.dask.kill_scheduler()
    for host in hosts.hosts:
        hosts.kill_worker(host)
    halfway.gate.open()
    hosts.mend()
    halfway.handle = halfway.job.submit(hosts.dask.client, job_id=halfway.handle.id)
    halfway.finish()
    run_again = {(a.phase, a.task) for a in halfway.handle.status(attempts=True).attempts}
    assert len(run_again) == FILES + PARTITIONS - finished


def tasks_in_journal(folder):
    for file in folder.parent.rglob("journal-*[0-9]"):
        saved = metadata.decode(file.read_bytes(), metadata.Journal, str(file)).master
        return len(msgspec.msgpack.decode(saved[len(HEADER) + 4 :])["entries"])


@pytest.mark.slow
def test_losing_the_last_holder_names_its_files(hosts, tmp_path):
    run = Halfway(hosts, tmp_path, "map", replicas=1)
    hosts.kill_worker(run.victim)
    run.gate.open()
    with pytest.raises(mr.InputError, match=r"/3\.txt"):
        run.handle.result(timeout=200)
    assert not (tmp_path / "out").exists()
