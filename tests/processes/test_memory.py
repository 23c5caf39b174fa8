from types import SimpleNamespace

import pytest

from sweep.processes.memory import available, oom_kills

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


def write(root, texts):
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(str(text))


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
    write(tmp_path, texts | {"proc/self/cgroup": groups, "proc/vmstat": "oom_kill 99"})
    assert oom_kills(tmp_path) == kills


def v2(group, limit):
    files = {"max": limit, "current": 700, "stat": "anon 670\nactive_file 10\ninactive_file 20\n"}
    return {f"{V2}/{group}/memory.{name}": text for name, text in files.items()}


def v1(group, limit):
    stat = "inactive_file 5\ntotal_active_file 10\ntotal_inactive_file 20\n"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 700, "stat": stat}
    return {f"{V1}/{group}/memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("groups", "files", "room"),
    [
        ("0::/job/step", v2("job/step", "max") | v2("job", 1000), 330),
        ("0::/job/step", v2("job/step", 800) | v2("job", 1000), 130),
        ("0::/", v2("", 1000), 330),  # a container
        ("0::/job", v2("job", "max"), 5000),
        ("4:memory:/job", v1("job", 1000), 330),
        ("4:memory:/job", v1("job", 2**63), 5000),
    ],
)
def test_the_room_is_the_least_of_the_host_and_each_cgroup(
    tmp_path, monkeypatch, groups, files, room
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=5000))
    write(tmp_path, files | {"proc/self/cgroup": groups})
    assert available(tmp_path) == room
