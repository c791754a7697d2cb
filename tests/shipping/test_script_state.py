"""What a function sees of its script is the same locally and on a cluster, or is refused."""

import decimal
import importlib
import locale
import os
import random
import sqlite3
import sys
import time
from functools import partial, wraps

import numpy as np
import pytest

import mr_dag as mr
from mr_dag.shipping import bundle
from tests.shipping.test_bundle import PACK, PRINT, Project


def calling(function, tasks=1):
    return mr.from_items(range(tasks), splits=tasks).map(lambda _: function())


def everywhere(function, client):
    (there,) = calling(function).collect(client)
    assert calling(function).collect(local=True) == [there]
    return there


DICE = """
    import random, threading
    import numpy as np
    from random import random as bare
    from numpy.random import rand
    np.random.seed(5)
    RNG = np.random.default_rng(1)
    class Die:
        shared = np.random.RandomState(2)
        def __init__(self):
            self.lock, self.own = threading.Lock(), random.Random(3)
    DIE = Die()
    def _make():
        held = random.Random(4)
        return lambda: held.random()
    closed = _make()
    def roll():
        return bare(), rand(), RNG.random(), DIE.own.random(), DIE.shared.rand(), closed()
"""


def test_each_task_has_its_own_stream_and_a_seeded_job_repeats(client, module):
    def draws(**where):
        dice = module("dice", DICE)
        importlib.reload(dice)
        module("late", "import random\nRNG = random.Random(6)", imported=False)
        sys.modules.pop("late", None)
        random.seed(7)
        bare, rand, alias = random.random, np.random.rand, dice.RNG
        mine, normal = random.Random(8), partial(np.random.default_rng(9).normal, 0)
        parent = np.random.default_rng(10)

        def draw():
            import late

            own = mine.random(), normal(), parent.spawn(1)[0].random(), late.RNG.random()
            return *dice.roll(), bare(), rand(), random.random(), alias.random(), *own

        return [calling(draw, 6).collect(**where) for _ in range(2)]

    jobs = draws(client=client)
    numbers = [number for job in jobs for task in job for number in task]
    assert len(set(numbers)) == len(numbers) == 2 * 6 * 14
    assert draws(local=True) == jobs


def test_a_retry_draws_what_the_first_attempt_drew(client, tmp_path):
    rng = np.random.default_rng()

    def draw():
        numbers = rng.random(), random.random()
        if mr.context().attempt == 0:
            (tmp_path / "first").write_text(repr(numbers))
            raise OSError("once")
        return repr(numbers)

    assert calling(draw).collect(client) == [(tmp_path / "first").read_text()]


def test_a_job_takes_one_draw_from_the_callers_generators_and_check_takes_none(client):
    def after(action):
        random.seed(1)
        np.random.seed(1)
        rng = random.Random(1)
        action(calling(lambda: 0 * (random.random() + np.random.rand() + rng.random()), 3))
        return random.random(), np.random.rand(), rng.random()

    assert after(lambda job: job.collect(local=True)) == after(lambda job: job.collect(client))
    assert after(lambda job: job.check()) == after(lambda job: None)


def test_a_seeded_script_that_is_run_again_finds_its_jobs_and_draws_the_same(tmp_path):
    def script(*jobs):
        rng = random.Random(1)
        numbers = calling(lambda: str(rng.random()))
        for job in jobs:
            numbers.write_text(tmp_path / job).run(local=True, job_id=job)
        return numbers.collect(local=True)

    assert script("first", "second") == script("first", "second")
    script("first", "first")


SETTINGS = """
    import contextvars, dataclasses, functools, threading, types
    RATE = 1
    TABLE = {"a": 1}
    OLD = 1
    MODE = contextvars.ContextVar("mode", default="slow")
    LOCAL = threading.local()
    OPTIONS = types.SimpleNamespace(depth=1, lock=threading.Lock())
    _chosen = None
    class Limits:
        most = 1
        def __init__(self, least):
            self.least, self.lock = least, threading.Lock()
        @staticmethod
        def unit(): return "m"
    TEST, LIVE = Limits(1), Limits(2)
    @dataclasses.dataclass
    class Site:
        name: str
    HOME, AWAY = Site("home"), Site("away")
    SITE = HOME
    def choose(value):
        global _chosen
        _chosen = value
    def tax(): return 1
    def fee(): return 1
    def looked_up(key, table=TABLE): return table[key]
    def seen():
        return (RATE, _chosen, MODE.get(), LOCAL.user, OPTIONS.depth, Limits.most, LIVE.least,
                Limits.unit(), tax(), looked_up("a"), SITE.name, HOME.name)
"""


def test_what_the_script_changed_in_its_modules_travels(client, module):
    settings = module("settings", SETTINGS)
    early = module("early", "from settings import RATE")
    settings.RATE = 100
    later = module("later", "import settings\nTWICE = 2 * settings.RATE")
    settings.TABLE["a"] = 2
    settings.choose(3)
    settings.MODE.set("fast")
    settings.LOCAL.user = "ann"
    settings.OPTIONS.depth = 4
    settings.Limits.most = 5
    settings.LIVE.least = 6
    settings.Limits.unit = staticmethod(lambda: "km")
    settings.tax = lambda: 7
    settings.SITE = settings.AWAY
    settings.NEW = 8
    plain = settings.fee
    settings.fee = fee = wraps(plain)(lambda: plain() + 8)

    def look():
        return *settings.seen(), early.RATE, later.TWICE, settings.NEW, fee(), settings.fee()

    expected = (100, 3, "fast", "ann", 4, 5, 6, "km", 7, 2, "away", "home", 1, 200, 8, 9, 9)
    assert everywhere(look, client) == expected


def test_globals_that_are_read_by_a_computed_name_or_deleted(client, module):
    settings = module("settings", "RATE_EU = OLD = 1")
    settings.RATE_EU, region = 2, "EU"
    del settings.OLD

    def look():
        return getattr(settings, f"RATE_{region}"), hasattr(settings, "OLD")

    assert everywhere(look, client) == (2, False)


def test_a_modules_sentinel_is_still_itself(client, module):
    finder = module("finder", "MISSING = object()\ndef find(): return MISSING")
    missing, find = finder.MISSING, finder.find
    assert everywhere(lambda: find() is missing, client)


ORDINARY = """
    import functools, logging, os, re, sqlite3, tempfile, threading, time, uuid
    import numpy as np
    log = logging.getLogger(__name__)
    WORD = re.compile("[a-z]+")
    STOP = {"a", "the", "of"}
    STARTED, SALT, RNG = time.time(), uuid.uuid4(), np.random.default_rng()
    SCRATCH = tempfile.TemporaryDirectory()
    STATE = {"id": uuid.uuid4(), "lock": threading.Lock()}
    RATE = 1
    _lock, _database, _pool, _cache = threading.Lock(), None, {}, {}
    class Client:
        def __init__(self): self.connection, self.ready = None, False
        def get(self):
            if not self.ready:
                self.connection, self.ready = sqlite3.connect(":memory:"), True
            return self.connection
    CLIENT = Client()
    def database():
        global _database
        with _lock:
            _database = _database or sqlite3.connect(":memory:")
        return _database
    @functools.cache
    def square(n): return n * n
    _prepared = False
    def prepare():
        global _prepared
        if not _prepared:
            sqlite3.register_adapter(complex, str)
            _prepared = True
    def work(n=2):
        prepare()
        database().execute("select ?", [1j])
        log.debug("%s %s %s", STATE, STARTED, RNG.random())
        _cache.setdefault(n, time.time())
        if n not in _pool:
            _pool[n] = sqlite3.connect(":memory:")
        ones = [db.execute("select 1").fetchone()[0] for db in (database(), _pool[n], CLIENT.get())]
        return sum(ones) * RATE, square(n), WORD.findall("a b"), "a" in STOP, SALT, SCRATCH.name
"""


def test_an_ordinary_module_that_the_script_has_used_still_travels(client, module):
    ordinary = module("ordinary", ORDINARY)
    *here, scratch = ordinary.work()
    [(*there, own_scratch)] = calling(ordinary.work).collect(client)
    assert there == here
    assert own_scratch != scratch
    ordinary.SCRATCH.cleanup()


def test_a_fingerprint_counts_the_scripts_changes_and_not_what_differs_by_run(tmp_path):
    project = Project(tmp_path)
    project.write({"ordinary.py": ORDINARY})
    script = """
        import ordinary, numpy
        from random import random
        ordinary.work()
        ordinary.RATE = 2
        rng = numpy.random.default_rng()
        job = ordinary.work, rng, random
    """
    scripts = [script, script, script.replace("= 2", "= 3")]
    first, second, other = (project.script(text, PRINT, n) for n, text in enumerate(scripts))
    assert first == second != other


def test_a_fingerprint_counts_settings_and_seeds(monkeypatch):
    def job():
        return os.environ["MR_TEST_RATE"]

    found = [bundle.fingerprint(job)]
    with decimal.localcontext(prec=3):
        found.append(bundle.fingerprint(job))
    with np.errstate(all="raise"):
        found.append(bundle.fingerprint(job))
    monkeypatch.setenv("MR_TEST_UNREAD", "1")
    decimal.Decimal(1) / 3
    assert bundle.fingerprint(job) == found[0]
    monkeypatch.setenv("MR_TEST_RATE", "1")
    found.append(bundle.fingerprint(job))
    for make in (random.Random, np.random.default_rng):
        found += [bundle.fingerprint(make(seed)) for seed in (1, 2)]
    assert len(set(found)) == len(found)


def test_secrets_that_the_job_does_not_need_stay_behind(module, monkeypatch):
    monkeypatch.setenv("MR_TEST_TOKEN", "secret-of-the-environment")
    settings = module("settings", "RATE = 1\nPASSWORD = None")
    settings.RATE, settings.PASSWORD = "the-new-rate", "secret-of-the-script"
    environ = os.environ
    packed = bundle.pack(lambda: (settings.RATE, environ.get("MR_TEST_OTHER")))
    assert b"the-new-rate" in packed
    assert b"secret-of" not in packed


def test_a_change_that_cannot_travel_is_refused_by_name(module):
    settings = module("settings", "DATABASE = None")
    settings.DATABASE = sqlite3.connect(":memory:")
    with pytest.raises(mr.UserCodeError, match=r"a Connection object .*\(settings\.DATABASE, as"):
        calling(lambda: settings.DATABASE is None).check()
    settings.DATABASE.close()


def test_a_connection_that_has_replaced_another_is_refused(module):
    text = """
        import sqlite3
        DATABASE = sqlite3.connect(":memory:")
        def use(path):
            global DATABASE
            DATABASE = sqlite3.connect(path)
    """
    settings = module("settings", text)
    job = calling(lambda: settings.DATABASE is None)
    job.check()

    def by_assignment():
        settings.DATABASE = sqlite3.connect("")
        job.check()

    def by_a_call():
        settings.use("")
        job.check()

    for script in (by_assignment, by_a_call):
        with pytest.raises(mr.UserCodeError, match=r"settings\.DATABASE, as the script left it"):
            script()


def test_a_module_that_was_edited_after_its_import(client, module):
    text = "RATE = 1\nclass Tax:\n def of(self, n): return n * RATE"
    prices = module("prices", text)
    module("prices", text.replace("= 1", "= 2"))
    assert everywhere(lambda: prices.Tax().of(5), client) == 5
    module("prices", text.replace("*", "+"))
    with pytest.raises(mr.UserCodeError, match=r"prices\.Tax\.of .*prices\.py has been edited"):
        calling(lambda: prices.Tax().of(5)).collect(client)


def test_a_module_that_cannot_be_imported_again_is_refused(module, tmp_path):
    once = module("once", f"import os\nos.mkdir({str(tmp_path / 'made')!r})\ndef f(): pass")
    with pytest.raises(mr.UserCodeError, match=r"cannot send once .* FileExistsError"):
        calling(once.f).check()


@pytest.fixture
def process(monkeypatch):
    """Undoes a test's changes to this process."""
    limit, collation = sys.getrecursionlimit(), locale.setlocale(locale.LC_COLLATE)
    yield monkeypatch
    monkeypatch.undo()
    time.tzset()
    sys.setrecursionlimit(limit)
    locale.setlocale(locale.LC_COLLATE, collation)


def test_the_settings_of_the_process_travel(client, process, module, tmp_path):
    process.setenv("TZ", "XYZ-5:30")
    time.tzset()
    process.setenv("MR_TEST_RATE", "7")
    process.setenv("MR_TEST_NAMED", "8")
    process.setenv("MR_TEST_AT_IMPORT", "9")
    process.chdir(tmp_path)
    (tmp_path / "side.txt").write_text("beside the script")
    sys.setrecursionlimit(5000)
    locale.setlocale(locale.LC_COLLATE, "C.UTF-8")
    settings = module("settings", "import os\nN = os.getenv('MR_TEST_' + 'at_import'.upper())")

    def depth(n):
        return n and 1 + depth(n - 1)

    def look(name="MR_TEST_NAMED"):
        with pytest.raises(FloatingPointError), open("side.txt") as side:
            text = side.read()
            np.float64(1) / 0
        numbers = str(round(decimal.Decimal("0.125"), 2)), str(np.array([1 / 3])), depth(3000)
        variables = os.environ["MR_TEST_RATE"], os.getenv(name), settings.N
        return (
            *numbers,
            *variables,
            text,
            time.localtime(0)[3:5],
            locale.setlocale(locale.LC_COLLATE),
        )

    with (
        decimal.localcontext(rounding=decimal.ROUND_HALF_UP),
        np.errstate(divide="raise"),
        np.printoptions(precision=2),
    ):
        found = everywhere(look, client)
    assert found == ("0.13", "[0.33]", 3000, "7", "8", "9", "beside the script", (5, 30), "C.UTF-8")


def test_a_task_leaves_no_context_to_the_next_or_to_the_caller(client):
    def narrow():
        before, decimal.getcontext().prec = decimal.getcontext().prec, 3
        return before

    for where in ({"local": True}, {"client": client}):
        assert calling(narrow, 6).collect(**where) == [28] * 6
    assert decimal.getcontext().prec == 28


@pytest.mark.parametrize("job", ["lambda: os.environ.get('MR_RATE', 1)", "lambda: settings.RATE"])
def test_an_inherited_variable_is_the_workers_own_and_must_be_there(tmp_path, monkeypatch, job):
    project = Project(tmp_path)
    project.write({"settings.py": "import os\nRATE = os.getenv('MR_RATE', 1)"})
    monkeypatch.setenv("MR_RATE", "of-the-submitter")
    packed = project.script(f"import os, settings\njob = {job}", PACK)
    assert b"of-the-submitter" not in packed
    monkeypatch.setenv("MR_RATE", "of-the-worker")
    assert project.on_worker(packed) == "of-the-worker"
    monkeypatch.delenv("MR_RATE")
    with pytest.raises(RuntimeError, match="reads the environment variable MR_RATE"):
        project.on_worker(packed)
