import pytest

from sweep.processes.memory import oom_kills

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "kills"),
    [
        ("0::/job/step", {f"{V2}/job/step/memory.events": 2, f"{V2}/job/memory.events": 5}, 2),
        ("0::/job/leaf", {f"{V2}/job/memory.events": 5}, 5),
        ("0::/", {f"{V2}/memory.events": 3}, 3),  # a container
        ("0::/", {}, 99),  # the host's root group
        ("0::/job", {}, 0),
        ("5:cpu:/a\n4:memory:/job\n0::/b", {f"{V1}/job/memory.oom_control": 4}, 4),
        ("4:memory:/docker/abc", {f"{V1}/memory.oom_control": 1}, 1),
    ],
)
def test_only_the_kills_in_our_own_cgroup_count(tmp_path, groups, files, kills):
    texts = {path: f"oom_kill_disable 0\noom_kill {count}\n" for path, count in files.items()}
    for path, text in (texts | {"proc/self/cgroup": groups, "proc/vmstat": "oom_kill 99"}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert oom_kills(tmp_path) == kills
