"""Unfinished sweeps whose results hang on the defaults of the release that began them."""

import json
import shutil

import msgspec
import pytest

from formats.record import DEFAULTS, HERE, arguments, summary
from support.project import Project
from sweep.config.job import Job
from sweep.record.events import DriverStarted
from sweep.record.migration import Migration

STORED = HERE / "format-2-defaults"


@pytest.fixture
def project(tmp_path, name):
    project = Project(tmp_path)
    shutil.copytree(HERE / "defaults", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / name, project.dir)
    return project


@pytest.fixture
def expected(name):
    return json.loads((STORED / f"{name}.json").read_text())


@pytest.mark.parametrize("name", DEFAULTS)
def test_it_opens_whole(project, expected):
    assert summary(project.dir) == expected["killed"]


@pytest.mark.parametrize("name", DEFAULTS)
def test_it_resumes_under_the_rules_that_it_began_with(project, expected, without_ray):
    project.here("resume", project.dir)
    assert summary(project.dir) == expected["unbroken"]


@pytest.mark.parametrize("name", ["first-report-prunes", "accuracy-is-minimised", "luckiest-fold"])
def test_its_first_command_goes_on_under_them_too(project, name, expected, without_ray):
    project.here(*arguments(name, project.dir))
    assert summary(project.dir) == expected["unbroken"]


@pytest.mark.parametrize(("pruner", "pauses"), [("adaptive", True), ("asha", False)])
def test_only_adaptive_paused_unasked_and_still_does(pruner, pauses):
    line = (STORED / "repeats" / "journal.jsonl").read_text().splitlines()[1]
    driver = msgspec.json.decode(line.replace("asha", pruner), type=DriverStarted)
    Migration().apply([driver])
    assert Job.from_dict(driver.job).settings.pruner.pauses == pauses
