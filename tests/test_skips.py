import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("def test(): pytest.skip('no Java')", False),
        ("@pytest.mark.skipif(True, reason='no Java')\ndef test(): pass", False),
        ("pytest.importorskip('absent_package')", False),
        ("def test(): pytest.skip('the public test data is not here')", True),
    ],
)
def test_an_unexpected_skip_fails(tmp_path, monkeypatch, source, passes):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}")
    command = ["-m", "pytest", "-p", "tests.fixtures.skips", "--fail-on-skip"]
    ran = subprocess.run(
        [sys.executable, *command, tmp_path], cwd=Path(__file__).parents[1], capture_output=True
    )
    assert (ran.returncode == 0) == passes
    assert (b"Not allowed by --fail-on-skip" in ran.stdout) != passes
