"""The suites that hydra-core ships for plugins. docs/contributing.md lists those left out."""

import shutil
from pathlib import Path

import pytest
from hydra.test_utils import launcher_common_tests as hydra_suites

from support.project import WITHOUT_RAY

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
SWEEPER = ["hydra/sweeper=sweep", "hydra.sweeper.searcher=grid"]


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize(("launcher_name", "overrides"), [("basic", SWEEPER)])
class TestLauncherSuite(hydra_suites.LauncherTestSuite):
    test_sweep_with_custom_resolver = None  # its task returns text, which is no score
    test_failure_preserves_task_traceback = None  # the traceback goes to the trial's log


@pytest.mark.cluster
@pytest.mark.parametrize(("task_launcher_cfg", "extra_flags"), [({}, ["-m", *SWEEPER])])
class TestIntegrationSuite(hydra_suites.IntegrationTestSuite):
    def test_to_absolute_path_multirun(self, tmpdir, task_launcher_cfg, extra_flags):
        """It expects the launch folder itself, and not a trial's copy."""
        flags = [*extra_flags, "hydra.sweeper.workdir=launch"]
        super().test_to_absolute_path_multirun(tmpdir, task_launcher_cfg, flags)

    def generate_custom_cmd(self):
        """The suite's scripts return nothing, and a sweep with no score has failed."""

        def with_a_score(command, filename):
            script, guard = Path(filename), '\nif __name__ == "__main__":'
            script.write_text(script.read_text().replace(guard, f"    return 0\n{guard}"))
            # One test runs two scripts in this folder, where the second would find its work done.
            shutil.rmtree("cli_dir", ignore_errors=True)
            return [command[0], WITHOUT_RAY, *command[1:]]

        return with_a_score
