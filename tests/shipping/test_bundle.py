"""Code is packed in one process and unpacked in another that cannot see the user's folder."""

import inspect
import io
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass

import cloudpickle
import pytest

from mr_dag.errors import ClusterError, UserCodeError
from mr_dag.shipping import bundle
from mr_dag.shipping.pickler import class_body

WORKER = """
import io, sys, traceback
from mr_dag.shipping import bundle
sys.modules["airflow"] = None
sys.excepthook = traceback.print_exception
function, _ = bundle.unpack(io.BytesIO(sys.stdin.buffer.read()), sys.argv[1])
sys.stdout.buffer.write(bundle.dumps(function()))
"""
PACK = """
import sys
from mr_dag.shipping import bundle
sys.stdout.buffer.write(bundle.pack(job))
"""
PRINT = "\nfrom mr_dag.shipping import bundle\nprint(bundle.fingerprint(job))"


def python(*arguments, stdin=b"", seed=0):
    env = os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([sys.executable, *arguments], input=stdin, capture_output=True, env=env)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


class Project:
    def __init__(self, root):
        self.root = root
        self.folder = root / "project"

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))

    def script(self, text, ending, seed=0):
        self.write({"main.py": textwrap.dedent(text) + ending})
        return python(self.folder / "main.py", seed=seed)

    def on_worker(self, packed):
        shutil.rmtree(self.folder, ignore_errors=True)
        return pickle.loads(python("-c", WORKER, self.root / "worker", stdin=packed))

    def run(self, text):
        return self.on_worker(self.script(text, PACK))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_helper_modules_travel_as_source(project):
    project.write(
        {
            "top.py": "import threading\nLOCK = threading.Lock()\ndef one():\n with LOCK: return 1",
            "late.py": "from pkg import inner\nTWO = inner.TWO",
            "pkg/__init__.py": "",
            "pkg/inner.py": "from .deep.leaf import TWO",
            "pkg/deep/leaf.py": "TWO = 2",
            "pkg/attribute.py": "THREE = 3",
            "named.py": "FOUR = 4",
            "stop.py": """
                from pathlib import Path
                WORDS = (Path(__file__).parent / "data" / "stop.txt").read_text()
            """,
            "data/stop.txt": "the",
        }
    )
    script = """
        import importlib, pkg.attribute, stop
        from top import one
        def job():
            import late
            four = importlib.import_module("named").FOUR
            return one(), late.TWO, pkg.attribute.THREE, four, stop.WORDS
    """
    assert project.run(script) == (1, 2, 3, 4, "the")


def test_a_helper_that_imports_airflow_travels_by_value(project):
    project.write(
        {
            "airflow/__init__.py": "class Variable: pass",
            "common.py": "from airflow import Variable\nK = 3\ndef triple(x): return K * x",
            "indirect.py": "import common\ndef nine(): return common.triple(3)",
        }
    )
    script = """
        import common
        from indirect import nine
        def job():
            from common import K
            return common.triple(1), nine(), K
    """
    assert project.run(script) == (3, 9, 3)


def test_a_module_that_submits_as_it_is_imported_is_not_run_again(project):
    project.write({"eager.py": "def job(): return 5\n" + PACK})
    assert project.run("import eager, sys; sys.exit()") == 5


def test_caches_and_classes_of_a_script(project):
    script = """
        import dataclasses, enum, functools, pickle, typing
        T = typing.TypeVar("T")
        Id = typing.NewType("Id", int)
        @functools.lru_cache(maxsize=7)
        def fib(n: Id): return n if n < 2 else fib(n - 1) + fib(n - 2)
        class Colour(enum.Enum):
            RED = 1
        @dataclasses.dataclass
        class Box(typing.Generic[T]):
            item: T
            @functools.cached_property
            def twice(self): return 2 * self.item
        def job():
            box = pickle.loads(pickle.dumps(Box(4)))
            return fib(80), fib.cache_info().maxsize, box.twice, Colour(1).name
    """
    assert project.run(script) == (23416728348467685, 7, 8, "RED")


STRUCTS = """
    import functools, msgspec
    class Base(msgspec.Struct, tag=True, rename="camel"):
        user_id: int
    class Event(Base, kw_only=True):
        tags: list[str] = []
        size: float
        def __post_init__(self): self.size = double(self.size)
        def again(self): return Event(self.user_id, size=self.size)
    @functools.singledispatch
    def double(x): return 2 * x
    @double.register
    def _(x: list): return [double(item) for item in x]
    def job():
        event = msgspec.json.decode(b'{"type": "Event", "userId": 1, "size": 2}', type=Event)
        return msgspec.json.encode(event.again()), isinstance(event, Base), double([1, [2]])
"""


def test_structs_and_dispatchers_of_a_script(project):
    encoded = b'{"type":"Event","userId":1,"tags":[],"size":8.0}'
    assert project.run(STRUCTS) == (encoded, True, [2, [4]])
    scripts = [STRUCTS, STRUCTS, STRUCTS.replace("float", "int"), STRUCTS.replace("2 * x", "3 * x")]
    assert len({project.script(text, PRINT, seed) for seed, text in enumerate(scripts)}) == 3


@dataclass(slots=True)
class Point:
    x: int

    def norm(self):
        return abs(self.x)


def test_instances_come_back_as_the_same_untouched_class(project):
    @dataclass(frozen=True)
    class Local:
        point: Point

    norm = Point.norm
    assert project.on_worker(bundle.pack(lambda: Local(Point(-2)))) == Local(Point(-2))
    assert bundle.unpack(io.BytesIO(bundle.pack(Point(1))), project.root)[0] == Point(1)
    assert Point.norm is norm


def test_code_that_only_a_split_refers_to_joins_the_bundle(project):
    project.write({"shapes.py": "class Square:\n side = 6"})
    script = """
        import pickle, sys, shapes
        from mr_dag.shipping import bundle
        met = set()
        split = bundle.dumps([shapes.Square()], met)
        sys.stdout.buffer.write(bundle.pack(lambda: pickle.loads(split)[0].side, met))
    """
    assert project.on_worker(project.script(script, "")) == 6


def test_tracebacks_show_the_users_paths_and_lines(project):
    project.write({"helper.py": "def fail():\n    raise KeyError('in the helper')"})
    with pytest.raises(RuntimeError) as caught:
        project.run("import helper\ndef job():\n    helper.fail()  # in the script\n")
    assert f'{project.folder}/helper.py", line 2' in str(caught.value)
    assert "raise KeyError('in the helper')" in str(caught.value)
    assert "# in the script" in str(caught.value)


def test_installed_code_stays_behind():
    def job():
        import json

        return json, cloudpickle.dumps, bundle.pack

    packed = bundle.pack(job)
    assert pickle.loads(packed[int.from_bytes(packed[-8:], "little") :])[1] == {}


LOCK = threading.Lock()


def locked():
    return LOCK


@pytest.mark.parametrize("send", [bundle.pack, bundle.dumps, bundle.fingerprint])
def test_what_cannot_travel_is_named(send):
    with pytest.raises(UserCodeError, match=r"a lock object .*the global 'LOCK' of locked\(\)"):
        send({"mapper": lambda: locked()})
    rows = (row for row in [1])
    with pytest.raises(UserCodeError, match=r"generator.*the closure variable 'rows'"):
        send(lambda: rows)


def test_an_import_of_airflow_inside_a_function_is_refused():
    def mapper():
        from airflow.sdk import Variable

        return Variable

    with pytest.raises(UserCodeError, match=r"mapper, with what it imports.*Airflow"):
        bundle.pack(mapper)


def test_another_python_is_refused_before_its_bytecode_loads(tmp_path):
    with pytest.raises(ClusterError, match=r"from Python 3\.9, but this worker runs Python 3\.1"):
        bundle.unpack(io.BytesIO(bytes([3, 9]) + b"not even a pickle"), tmp_path)


def test_a_package_that_the_worker_lacks_is_named(project):
    project.write({"site-packages/rare.py": "def f(): pass"})
    script = (
        "import sys\nsys.path.append(sys.path[0] + '/site-packages')\nfrom rare import f as job"
    )
    with pytest.raises(RuntimeError, match=r"ClusterError: .* needs the package 'rare'"):
        project.run(script)


STABLE = """
    import dataclasses, enum, logging, re, helper
    STOP = {"a", "the", "of", "and", ("x", "y")}
    log = logging.getLogger(__name__)
    class Kind(enum.Enum):
        A = "a"
        B = "b"
    @dataclasses.dataclass(frozen=True)
    class Reader:
        storage_options: dict
        kinds: frozenset = frozenset(Kind)
    def mapper(word, pattern=re.compile("a+")):
        log.info(word)
        return word in STOP or word in {"p", "q", "r"} or helper.f(word) > 10
    job = (Reader({"secret": "old"}), mapper)
"""


def test_a_fingerprint_follows_the_code_and_nothing_else(project):
    project.write({"helper.py": "def f(word): return 1"})
    first = project.script(STABLE, PRINT)
    moved = "\n    # a comment\n" + STABLE.replace('"old"', '"rotated"')
    assert project.script(moved, PRINT, seed=1) == first
    edits = [("> 10", "> 11"), ('"of"', '"or"'), ("a+", "b+"), ('B = "b"', 'B = "c"')]
    others = {project.script(STABLE.replace(*edit), PRINT) for edit in edits}
    project.write({"helper.py": "def f(word): return 2"})
    assert len({first, *others, project.script(STABLE, PRINT)}) == 6


def test_a_fingerprint_ignores_the_name_that_airflow_gives_a_dag_file(project):
    project.write({"helper.py": "def f(word): return 1", "dag.py": STABLE})
    script = """
        import importlib.util, sys
        spec = importlib.util.spec_from_file_location("{}", sys.path[0] + "/dag.py")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        job = module.job
    """
    names = ["unusual_prefix_0a1b_dag", "unusual_prefix_ffee_dag"]
    assert len({project.script(script.format(name), PRINT) for name in names}) == 1


def test_data_of_any_shape_has_a_fingerprint():
    ring = {"rows": list(range(100))}
    ring["left"] = ring["right"] = ring
    rows = [(n, str(n)) for n in range(100)]
    values = [ring, rows, [*rows[:-1], (99.0, "99")], 1, 1.0, True, "1", b"1", (1,), [1], {1}]
    assert len(set(map(bundle.fingerprint, values))) == len(values)


def test_cloudpickle_still_makes_classes_as_we_assume():
    class Local:
        pass

    make, arguments, members, _, _, fill = cloudpickle.Pickler(io.BytesIO()).reducer_override(Local)
    changed = "cloudpickle has changed how it makes a class: adapt class_body() and _reduce_named()"
    assert list(inspect.signature(make).parameters)[3:4] == ["type_kwargs"], changed
    assert class_body(arguments) == {"__module__": __name__}, changed
    assert fill(Local, members) is Local, changed


def test_a_module_in_a_namespace_package_is_sent_with_its_changed_state(tmp_path):
    project = Project(tmp_path)
    rules = """
        class Settings:
            rate = 1
        def get_rate():
            return Settings.rate
    """
    project.write({"company/etl/rules.py": rules})
    script = """
        from company.etl import rules
        rules.Settings.rate = 5
        job = rules.get_rate
    """
    assert project.on_worker(project.script(script, PACK)) == 5
