import sys

import pytest

from support.configs import UserFolder

collect_ignore = ["project"]


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield UserFolder(tmp_path)
    sys.modules.pop("mine", None)
