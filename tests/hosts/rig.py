"""A Dask cluster with one worker on each host, and a job that can be stopped in either phase."""

import contextlib
import random
import time
from collections import Counter
from pathlib import Path

import mr_dag as mr
from tests.cluster.processes import DaskProcesses, running, until
from tests.hosts.network import SWITCH, network

PARTITIONS = 9


class Rig:
    def __init__(self, dask, hosts, mount):
        self.dask, self.hosts, self.mount = dask, hosts, mount
        self.workers = {}
        self.mend()

    def mend(self):
        """Bring every host back, with a live worker."""
        if self.dask.scheduler.poll() is not None:
            self.dask.start_scheduler()
        for host in self.hosts:
            host.plug_in()
            worker = self.workers.get(host.name)
            if worker and worker.process.poll() is None:
                worker.thaw()
            else:
                self.workers[host.name] = self.dask.add_worker(
                    host.name,
                    listen=host.address,
                    prefix=host.prefix,
                    env={"DASK_MR_DAG__SCRATCH": str(self.mount / "scratch")},
                    wait=False,
                )
        self.dask.wait_for_workers()
        hosts = mr.from_items(range(3), splits=3).map(lambda _: mr.context().host)
        until(lambda: len(set(hosts.collect(self.dask.client, backups=False))) == 3)

    def kill_worker(self, host):
        worker = self.workers[host.name]
        family = worker.descendants() if worker.process.poll() is None else []
        worker.kill()
        until(lambda: not any(map(running, family)))

    def spread(self, name, files, replicas):
        """Put files of words on the hosts' disks. Returns their pattern and the words' counts."""
        rng, counts = random.Random(name), Counter()
        for number in range(files):
            lines = [[f"w{rng.randrange(500)}" for _ in range(10)] for _ in range(200)]
            counts.update(word for line in lines for word in line)
            for replica in range(replicas):
                folder = self.hosts[(number + replica) % len(self.hosts)].disk / name
                folder.mkdir(exist_ok=True)
                (folder / f"{number}.txt").write_text("".join(" ".join(e) + "\n" for e in lines))
        return mr.on_workers(f"{self.mount}/{name}/*.txt", replicated=True), counts

    def scratch_files(self):
        return [file for host in self.hosts for file in host.disk.glob("scratch/*/job-*")]


@contextlib.contextmanager
def rig(folder, **settings):
    env = {f"DASK_MR_DAG__{name.upper()}": value for name, value in settings.items()}
    mount = folder / "disk"
    with network(3, mount) as hosts, DaskProcesses(folder, 0, listen=SWITCH, env=env) as dask:
        yield Rig(dask, hosts, mount)


class Gate:
    """Lets each host through once in one phase, and holds its later attempts until it is opened."""

    def __init__(self, folder, phase):
        self.folder, self.phase = str(folder), phase

    def __enter__(self):
        context = mr.context()
        passed = Path(self.folder, f"passed-{context.host}")
        if context.phase == self.phase and passed.exists():
            Path(self.folder, f"waiting-{context.host}").touch()
            while not Path(self.folder, "open").exists():
                time.sleep(0.02)
        elif context.phase == self.phase:
            passed.touch()

    def __exit__(self, *exception):
        pass

    def waiting(self):
        return len(list(Path(self.folder).glob("waiting-*")))

    def open(self):
        Path(self.folder, "open").touch()


class Words(Gate):
    def __call__(self, line):
        for word in line.split():
            mr.Counter("words").add()
            yield word, 1


class Total(Gate):
    def __call__(self, word, ones):
        mr.Counter("keys").add()
        yield word, sum(ones)


def word_count(paths, folder, phase=None):
    lines = mr.read_text(paths, split_size=15_000)
    counts = lines.map_reduce(Words(folder, phase), Total(folder, phase), partitions=PARTITIONS)
    return counts.write_text(folder / "out")


def assert_exact(result, counts):
    rows = [line for file in result.files for line in Path(file).read_text().splitlines()]
    assert sorted(rows) == sorted(f"{word}\t{count}" for word, count in counts.items())
    folder = Path(result.files[0]).parent
    assert len(list(folder.iterdir())) == PARTITIONS + 2  # and the two copies of the manifest
    names = ["words", "keys", "mr.input.records", "mr.output.records"]
    expected = [counts.total(), len(counts), counts.total() // 10, len(counts)]
    assert [result.counters[name] for name in names] == expected
