"""`SWEEP_TESTS_REQUIRE_ALL=1`, on a small suite under a copy of our conftest.py."""

import re
import shutil

import pytest

from support.configs import python
from support.project import TESTS

SUITE = """
import pytest

@pytest.fixture(scope="module")
def browser():
    pytest.skip("no Chromium is on PATH")

def test_fixture(browser): ...
def test_fixture_again(browser): ...
@pytest.mark.skipif(True, reason="needs espeak-ng")
def test_mark(): ...
def test_call(): pytest.skip("needs root")
def test_package(): pytest.importorskip("not_installed")

def test_gpu(): pytest.skip("needs two CUDA devices")
def test_data(): pytest.skip("needs ../shared/data/digits")
def test_schema(): pytest.skip("set KUBERAY_RAYJOB_CRD")
@pytest.mark.xfail
def test_known(): assert False
def test_fine(): ...
"""


@pytest.mark.parametrize(
    ("switch", "status", "counts"),
    [
        ("", 0, "1 passed, 9 skipped, 1 xfailed"),
        ("1", 1, "2 failed, 1 passed, 3 skipped, 1 xfailed, 4 errors"),
    ],
)
def test_only_what_cannot_be_installed_may_skip(tmp_path, monkeypatch, switch, status, counts):
    shutil.copy(TESTS / "conftest.py", tmp_path)
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "test_module.py").write_text("import pytest; pytest.importorskip('absent_too')")
    monkeypatch.setenv("SWEEP_TESTS_REQUIRE_ALL", switch)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = python("-m", "pytest", "-q", "--continue-on-collection-errors", cwd=tmp_path)
    assert done.returncode == status
    assert re.search(f"^{counts} in ", done.stdout, re.MULTILINE), done.stdout
    assert ("forbids this skip: needs espeak-ng" in done.stdout) == bool(switch)
