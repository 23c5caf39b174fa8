"""The suites that hydra-core ships for plugins. docs/hydra-projects.md lists those left out."""

import functools
import shutil
from pathlib import Path

import pytest
from hydra.test_utils import launcher_common_tests as hydra_suites

pytestmark = [pytest.mark.ray, pytest.mark.filterwarnings("ignore::UserWarning")]
SWEEPER = ["hydra/sweeper=sweep", "hydra.sweeper.searcher=grid"]


def slower(*names):
    """Move inherited tests to `make test-cluster`: each is a sweep with a Ray of its own."""

    def marked(test):
        @pytest.mark.cluster
        @functools.wraps(test)
        def call(*arguments, **fixtures):
            test(*arguments, **fixtures)

        return call

    def decorate(suite):
        for name in names:
            setattr(suite, name, marked(getattr(suite, name)))
        return suite

    return decorate


@slower(
    "test_sweep_1_job",
    "test_sweep_1_job_strict",
    "test_sweep_2_jobs",
    "test_sweep_2_optimizers",
    "test_sweep_over_unspecified_mandatory_default",
)
@pytest.mark.parametrize(("launcher_name", "overrides"), [("basic", SWEEPER)])
class TestLauncherSuite(hydra_suites.LauncherTestSuite):
    test_sweep_with_custom_resolver = None  # its task returns text, which is no score


@pytest.mark.cluster
@pytest.mark.parametrize(("task_launcher_cfg", "extra_flags"), [({}, ["-m", *SWEEPER])])
class TestIntegrationSuite(hydra_suites.IntegrationTestSuite):
    def generate_custom_cmd(self):
        """The suite's scripts return nothing, and a sweep with no score has failed."""

        def with_a_score(command, filename):
            script, guard = Path(filename), '\nif __name__ == "__main__":'
            script.write_text(script.read_text().replace(guard, f"    return 0\n{guard}"))
            # One test runs two scripts in this folder, where the second would find its work done.
            shutil.rmtree("cli_dir", ignore_errors=True)
            return command

        return with_a_score
