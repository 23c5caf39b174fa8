"""The private file of a sweep's literal secrets."""

from sweep.config.compose.build import job_from_dict
from sweep.config.job import Job
from sweep.driver.provenance import driver_started
from sweep.record.journal import Journal, load_state


def test_a_job_gets_its_secrets_back_exactly(folder, tmp_path):
    config = {"password": 4711, "db": {"secret": 'it\'s\n"x": #1'}, "url": "a://u:p@ss@h/x"}
    job = job_from_dict(config | {"task": "t.fit", "searcher": "random"}, tmp_path)
    with Journal(folder) as journal:
        journal.append(driver_started(job))
    assert Job.from_dict(load_state(folder, secrets=True).driver.job).config == config
    public = Job.from_dict(load_state(folder).driver.job).config
    assert repr(public).count("__secret_") == 3 and "p@ss" not in repr(public)
