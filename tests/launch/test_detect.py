import pytest

from sweep.errors import UsageError
from sweep.launch.detect import detect

SBATCH = {
    "SLURM_JOB_ID": "7",
    "SLURM_NTASKS": "7",
    "SLURM_PROCID": "0",
    "SLURM_NODEID": "0",
    "SLURM_TASKS_PER_NODE": "2(x3),1",
}
SRUN = SBATCH | {"SLURM_STEP_ID": "0", "SLURM_PROCID": "5", "SLURM_NODEID": "2"}
SRUN |= {"SLURM_LOCALID": "1"}
MPI = {
    "PMIX_NAMESPACE": "41",
    "OMPI_COMM_WORLD_RANK": "3",
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
}
TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none",
    "RANK": "9",
    "WORLD_SIZE": "16",
    "LOCAL_RANK": "1",
    "LOCAL_WORLD_SIZE": "8",
}


@pytest.mark.parametrize(
    ("env", "ancestors", "expected"),
    [
        (TORCHRUN, [], ("torchrun", 9, 16, 1, 8)),
        (MPI, [], ("mpirun", 3, 4, 1, 2)),
        (SRUN, [], ("srun", 5, 7, 1, 2)),
        (SRUN | {"SLURM_PROCID": "6", "SLURM_NODEID": "3"}, [], ("srun", 6, 7, 1, 1)),
        (SRUN | {"SLURM_STEP_NUM_TASKS": "6"}, [], ("srun", 5, 6, 1, 2)),
        (SRUN | MPI, [], ("srun", 5, 7, 1, 2)),
        (SRUN | MPI, ["bash", "slurmstepd", "mpirun"], ("srun", 5, 7, 1, 2)),
        (SRUN | MPI, ["orted", "slurmstepd"], ("mpirun", 3, 4, 1, 2)),
        (SBATCH | MPI, ["mpirun", "bash", "slurmstepd"], ("mpirun", 3, 4, 1, 2)),
        (SRUN | TORCHRUN, ["python", "slurmstepd"], ("torchrun", 9, 16, 1, 8)),
    ],
)
def test_the_innermost_launcher_is_read(env, ancestors, expected):
    rank = detect(env, ancestors)
    assert (rank.launcher, rank.rank, rank.size, rank.local_rank, rank.local_size) == expected


@pytest.mark.parametrize(
    "env",
    [
        {},
        SBATCH,
        SBATCH | MPI,
        {"SLURM_JOB_ID": "7"},
        SRUN | {"SLURM_STEP_ID": "4294967290"},  # salloc
        SRUN | {"SLURM_PTY_PORT": "4000"},
        {"RANK": "1", "WORLD_SIZE": "2"},
    ],
)
def test_a_shell_that_runs_once_has_no_rank(env):
    assert detect(env, ["bash", "slurmstepd"]) is None


def test_a_requeued_job_is_another_run():
    assert detect(SRUN, []).run != detect(SRUN | {"SLURM_RESTART_COUNT": "1"}, []).run


def test_a_broken_variable_is_named():
    with pytest.raises(UsageError, match=r"(?s)WORLD_SIZE is 'many'.*launch.detect=false"):
        detect(TORCHRUN | {"WORLD_SIZE": "many"}, [])
