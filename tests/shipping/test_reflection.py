"""Code that finds classes, functions or globals by reflection behaves the same on workers."""

import pytest

import mr_dag as mr
from mr_dag.shipping import bundle
from mr_dag.shipping.identity import identity_of
from tests.shipping.test_bundle import PACK, PRINT, Project
from tests.shipping.test_script_state import everywhere

HANDLERS = """
import functools, inspect, sys, threading
from math import sqrt
password, API_TOKEN, RATE, LOCK = "secret-1", "secret-2", 3, threading.Lock()
def handle_view(): return "view"
def handle_click(): return "click"
handle_limit = 7
def guarded():
    with LOCK: pass
class Rule:
    def __init__(self, name): self.name = name
first_rule = Rule("first")
this, kinds, row = sys.modules[__name__], ["click", "view"], {"password": "click"}
"""
LOOKUPS = {
    "globals": ("[globals().get('handle_' + k, str)() for k in kinds]", ["click", "view"]),
    "data": ("globals()[f'handle_{\"LIMIT\".lower()}']", 7),
    "record_key": ("(lambda row: globals()['handle_%s' % row['password']]())(row)", "click"),
    "sys_modules": ("getattr(sys.modules[__name__], 'handle_' + kinds[0])()", "click"),
    "module_attribute": ("sys.modules[__name__].RATE", 3),
    "vars": ("vars(this)['handle_' + kinds[1]]()", "view"),
    "function_globals": ("handle_view.__globals__['handle_' + kinds[0]]()", "click"),
    "order": (
        "[k for k in globals() if k.startswith('handle_')][:2]",
        ["handle_view", "handle_click"],
    ),
    "eval": ("eval('RATE * sqrt(4)')", 6.0),
    "any_name": ("globals()['HANDLE_VIEW'.lower()](), eval('SQRT(9)'.lower())", ("view", 3.0)),
    "getmembers": (
        "[name for name, _ in inspect.getmembers(this, inspect.isfunction)]",
        ["guarded", "handle_click", "handle_view", "job"],
    ),
    "instances": ("[v.name for v in globals().values() if isinstance(v, Rule)]", ["first"]),
    "markers": ("[k for k, v in globals().items() if getattr(v, 'is_rule', False)]", []),
    "assignment": ("setattr(this, 'RATE', RATE + 1) or RATE", 4),
}


@pytest.mark.parametrize(("expression", "expected"), LOOKUPS.values(), ids=LOOKUPS)
def test_by_value_code_finds_its_globals_and_sends_no_secret(
    client, load_dag_file, expression, expected
):
    job = load_dag_file(f"{HANDLERS}def job(): return {expression}").job
    assert b"secret-" not in bundle.pack(job)
    assert everywhere(job, client) == expected


def test_formula_in_an_argument_selects_its_globals(client, load_dag_file):
    source = f"{HANDLERS}job = functools.partial(lambda text: eval(text), 'RATE + 1')"
    assert everywhere(load_dag_file(source).job, client) == 4


def test_class_body_in_a_function_reads_globals(client, load_dag_file):
    source = "RATE = 3\ndef job():\n class Inner: rate = RATE\n return Inner.rate"
    assert everywhere(load_dag_file(source).job, client) == 3


def test_classes_are_filtered_among_unserializable_ones(client, load_dag_file):
    source = f"""{HANDLERS}class Mask(Rule): pass
class Pool: lock = LOCK
def job():
    classes = dict(inspect.getmembers(this, inspect.isclass)).values()
    return [(cls.__name__, issubclass(cls, Rule)) for cls in classes if cls.__module__ == __name__]
"""
    expected = [("Mask", True), ("Pool", False), ("Rule", True)]
    assert everywhere(load_dag_file(source).job, client) == expected


def test_prefix_lookup_omits_unrelated_functions(load_dag_file):
    source = f"{HANDLERS}def connect(): return password\njob = lambda k: globals()['handle_' + k]"
    assert b"secret-" not in bundle.pack(load_dag_file(source).job)


@pytest.mark.parametrize(
    ("name", "reason"), [("etar", "may be a secret"), ("dedraug", "cannot send a lock")]
)
def test_use_of_a_withheld_global_fails_the_job(client, load_dag_file, name, reason):
    source = f"""{HANDLERS}rate = 1
def job(name):
    try:
        return str(globals().get(name[::-1]  , 0))
    except Exception:
        return "swallowed"
"""
    dataset = mr.from_items([name]).map(load_dag_file(source).job)
    with pytest.raises(mr.UserCodeError, match=f"the global '{name[::-1]}' .*{reason}"):
        dataset.collect(client, max_bad_records=1)


def test_module_finds_what_the_script_set_in_it(client, module):
    source = """
        import sys
        __version__ = "1"
        class Model:
            __table__ = "old"
        def find(name):
            return getattr(sys.modules[__name__], "handle_" + name)(), __version__, Model.__table__
    """
    library = module("library", source)
    library.handle_click, library.__version__, library.Model.__table__ = lambda: 1, "2", "new"
    find = library.find
    assert everywhere(lambda: find("click"), client) == (1, "2", "new")


def test_closure_of_a_module_finds_the_modules_globals(client, module):
    source = """
        def handle_click(): return "click"
        def create_job(kind): return lambda: globals().get("handle_" + kind, str)()
    """
    assert everywhere(module("library", source).create_job("click"), client) == "click"


def test_function_that_submits_the_job_is_not_sent(load_dag_file):
    source = f"""{HANDLERS}from mr_dag.shipping.bundle import pack
def main(): return password and pack(lambda name: globals()[name])"""
    assert b"secret-" not in load_dag_file(source).main()


RULES = """
    class Rule:
        pass
    def iter_rules(cls=Rule):
        for subclass in cls.__subclasses__():
            yield subclass.__name__
            yield from iter_rules(subclass)
"""


def test_subclasses_are_complete_and_in_order(client, module, load_dag_file):
    module("rules", RULES)
    for name in ("Alpha", "Zulu"):
        module(name.lower(), f"import rules\nclass {name}(rules.Rule): pass", imported=False)
    source = """
        import rules, zulu
        class Mask(rules.Rule): pass
        import alpha
        class Strip(rules.Rule): pass
        class Both(Strip, zulu.Zulu): pass
        def job(): return Strip and list(rules.iter_rules())
    """
    expected = ["Zulu", "Both", "Mask", "Alpha", "Strip", "Both"]
    assert everywhere(load_dag_file(source).job, client) == expected


@pytest.mark.parametrize("base", ["abc.ABC", "enum.Enum", "msgspec.Struct", "pydantic.BaseModel"])
def test_subclasses_with_a_metaclass_are_in_order(client, load_dag_file, base):
    source = f"""
        import {base.partition(".")[0]}
        class Rule({base}): pass
        class First(Rule): pass
        class Second(Rule): pass
        def job(): return Second and [cls.__name__ for cls in Rule.__subclasses__()]
    """
    assert everywhere(load_dag_file(source).job, client) == ["First", "Second"]


SCRIPT = """
class Rule: pass
class Mask(Rule):
    def apply(self): return "***"
class Config: pass
class Production(Config):
    password = "secret-1"
def handle_click(): return "click"
def job(kind="click"):
    rules = [cls().apply() for cls in Rule.__subclasses__()]
    return Config and rules, globals()["handle_" + kind]()
"""


def test_script_and_notebook_use_reflection(tmp_path):
    project = Project(tmp_path)
    notebook = f"""
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
        config = Config(HistoryManager=Config(enabled=False))
        shell = InteractiveShell.instance(ipython_dir={str(tmp_path)!r}, config=config)
        for cell in {[SCRIPT.replace("***", "stale"), SCRIPT]!r}:
            shell.run_cell(cell, store_history=True)
        job = shell.user_ns["job"]
    """
    for source in (SCRIPT, notebook):
        packed = project.script(source, PACK)
        assert b"secret-" not in packed
        assert project.on_worker(packed) == (["***"], "click")
    assert project.script(SCRIPT, PRINT, seed=1) == project.script(SCRIPT, PRINT, seed=2)


@pytest.mark.parametrize("digest", [bundle.fingerprint, lambda job: identity_of(job).digest])
def test_reflected_code_enters_the_fingerprint(load_dag_file, digest):
    def compute_digest(old="", new=""):
        return digest(load_dag_file(SCRIPT.replace(old, new)).job)

    original = compute_digest()
    assert compute_digest("secret-1", "secret-2") == original
    assert compute_digest("***", "###") != original
    assert compute_digest('return "click"', 'return "tap"') != original


REGISTRY = """
NAMES = []
class Meta(type):
    def __new__(cls, name, bases, body, **options):
        NAMES.append(body["label"])
        return super().__new__(cls, name, bases, body, **options)
class Plugin(metaclass=Meta):
    label, registry = "base", {}
    def __init_subclass__(cls, *, key):
        Plugin.registry[key] = cls
        NAMES.append(cls.label.upper())
def list_plugins(): return NAMES, [(key, cls.label) for key, cls in Plugin.registry.items()]
"""


@pytest.mark.parametrize("is_module", [False, True])
def test_class_creation_hooks_run_once(client, module, load_dag_file, is_module):
    module("registry", REGISTRY, imported=False)
    source = "from registry import *\n" if is_module else REGISTRY
    source += "class B(Plugin, key=2): label = 'b'\nclass A(Plugin, key=1): label = 'a'\n"
    job = load_dag_file(f"{source}def job(): return A and list_plugins()").job
    assert everywhere(job, client) == (["base", "b", "B", "a", "A"], [(2, "b"), (1, "a")])


def test_virtual_subclasses_are_registered(client, module, load_dag_file):
    module("shapes", "import abc\nclass Shape(abc.ABC): pass\nclass Round(Shape): pass")
    module("plugin", "import shapes\nshapes.Shape.register(complex)\nshapes.Round.register(range)")
    source = """
        from collections.abc import Sequence
        from shapes import Shape
        @Sequence.register
        class Rows: pass
        def job():
            return isinstance(1j, Shape), issubclass(range, Shape), issubclass(Rows, Sequence)
    """
    assert everywhere(load_dag_file(source).job, client) == (True, True, True)


DISPATCHERS = """
import functools
@functools.singledispatch
def render(value): return "object"
@render.register
def _(value: int): return "int"
class Printer:
    @functools.singledispatchmethod
    def render(self, value): return "object"
"""


def test_types_registered_with_a_modules_dispatcher(client, module, load_dag_file):
    formats = module("formats", DISPATCHERS)
    source = """
        import formats
        class Money: pass
        formats.render.register(Money, lambda value: "money")
        formats.Printer.render.register(Money, lambda self, value: "method")
        def job():
            return *map(formats.render, (Money(), 1, "")), formats.Printer().render(Money())
    """
    job = load_dag_file(source).job
    before = bundle.fingerprint(job)
    assert job() == everywhere(job, client) == ("money", "int", "object", "method")
    assert bundle.fingerprint(job) == before
    formats.render.register(str, len)
    assert bundle.fingerprint(job) != before


def test_extensions_of_an_installed_package(tmp_path):
    project = Project(tmp_path)
    (tmp_path / "site-packages").mkdir()
    library = "class Rule:\n @classmethod\n def list_all(cls): return cls.__subclasses__()"
    (tmp_path / "site-packages/library.py").write_text(DISPATCHERS + library)
    source = """
        import library
        class Mask(library.Rule): pass
        library.render.register(str, lambda value: "text")
        def job(): return library.render(""), [cls.__name__ for cls in library.Rule.list_all()]
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=":")
        assert project.run(source) == ("text", ["Mask"])


@pytest.mark.parametrize(
    "names", ["(m.name for m in pkgutil.iter_modules(plugins.__path__))", "'ab'"]
)
def test_plugin_modules_are_found_by_computed_names(tmp_path, names):
    project = Project(tmp_path)
    project.write({"plugins/__init__.py": "", "plugins/a.py": "N = 1", "plugins/b.py": "N = 2"})
    source = f"""
        import importlib, pkgutil
        {"import plugins" if "plugins" in names else ""}
        def job(): return [importlib.import_module("plugins." + name).N for name in {names}]
    """
    assert project.run(source) == [1, 2]


def test_workers_copy_of_a_package_is_importable_but_not_listed(tmp_path, monkeypatch):
    project = Project(tmp_path)
    project.write({"plugins/__init__.py": "", "plugins/a.py": ""})
    source = """
        import pkgutil, plugins
        def job():
            from plugins.compiled import N
            return N, [module.name for module in pkgutil.iter_modules(plugins.__path__)]
    """
    packed = project.script(source, PACK)
    (tmp_path / "plugins").mkdir()
    for name in ("__init__", "compiled"):
        (tmp_path / f"plugins/{name}.py").write_text("N = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert project.on_worker(packed) == (1, ["a"])


def test_listing_plugins_does_not_run_the_packages_scripts(tmp_path):
    project = Project(tmp_path)
    script = "import random\nraise SystemExit('the script ran')"
    project.write({"app/__init__.py": "", "app/__main__.py": script, "app/migrate.py": script})
    source = """
        import pkgutil, app
        def job(): return [module.name for module in pkgutil.iter_modules(app.__path__)]
    """
    assert project.run(source) == ["__main__", "migrate"]


@pytest.mark.parametrize(
    ("expression", "uses_globals"),
    [
        ("eval(text, {'handle_view': lambda: 'view'})", False),
        ("eval(text.strip(), {'__builtins__': None}, {'handle_view': lambda: 'view'})", False),
        ("eval(text, None, {})", True),
        ("eval(text, globals(), {})", True),
        ("eval(text, locals={})", True),
        ("eval(max(text, ''))", True),
        ("next(map(eval, [text], [None]))", True),
    ],
)
def test_eval_with_a_namespace_argument_sends_no_other_globals(
    client, load_dag_file, expression, uses_globals
):
    source = f"{HANDLERS}def connect(): return password\ndef job(text): return {expression}"
    job = load_dag_file(source).job
    assert (b"connect" in bundle.pack(job).partition(b"def connect")[0]) is uses_globals
    assert mr.from_items(["handle_view()"]).map(job).collect(client) == ["view"]


@pytest.mark.parametrize("condition", ["type(v) is int", "type(v).__name__ == 'int'"])
def test_type_of_a_withheld_global_fails_the_job(client, load_dag_file, condition):
    source = f"RATE = 3\ndef job(_): return [k for k, v in globals().items() if {condition}]"
    with pytest.raises(mr.UserCodeError, match=r"the global 'RATE' .* use isinstance\(\)"):
        mr.from_items([1]).map(load_dag_file(source).job).collect(client)


def test_type_of_another_value_is_allowed_beside_withheld_globals(client, load_dag_file):
    source = f"{HANDLERS}def job(): return type(globals()['handle_' + kinds[0]]()) is str"
    assert everywhere(load_dag_file(source).job, client) is True


def test_pandas_query_finds_its_variables(client, load_dag_file, module):
    source = """
        import pandas
        LIMIT = 0
        def job(): return list(pandas.DataFrame({"n": [1, 5]}).query("n > @LIMIT").n)
    """
    for namespace in (module("library", source), load_dag_file(source)):
        namespace.LIMIT = 3
        assert everywhere(namespace.job, client) == [5]
