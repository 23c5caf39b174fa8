"""What of a launch folder is copied, linked and shared."""

import os
import subprocess
import tarfile

import pytest

from sweep.config.compose.build import job_from_dict
from sweep.driver.describe_files import describe_files
from sweep.errors import UsageError
from sweep.record.folder import Folder
from sweep.workdir import scan
from sweep.workdir.copy import WorkingCopy
from sweep.workdir.snapshot import Code


def frozen(root, files, **config):
    for name, text in ({"train.py": ""} | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    config = {"task": "train.fit", "space": {"x": [1]}, "x": 1} | config
    return scan.freeze(job := job_from_dict(config, root)), job


def relative(paths, root):
    return {os.path.relpath(path, root) for path in paths}


def test_secrets_and_ignored_files_are_not_stored_but_are_there(tmp_path):
    app, kept = tmp_path / "app", ["train.py", "local.py", "wanted.npy", "pkg/kept.txt", "x.csv"]
    rules = {
        ".gitignore": "\ufeff*.txt\r\nbuild/\r\n!\r\n!wanted.npy\r\n",
        "pkg/.gitignore": "!kept.txt\n/local.py\n",
    }
    left = ["a.txt", "build/x.py", "pkg/local.py", "data/sets/a.csv", "clips/a.wav", "m.ckpt"]
    left += [".env", "secrets.yaml", "env/pyvenv.cfg", "env/x.py", "old/journal.jsonl", "é \n.pt"]
    code, job = frozen(app, rules | dict.fromkeys(kept + left, "1"))
    assert relative(code.snapshot.files, app) == {*kept, *rules}
    (copy := WorkingCopy(tmp_path / "trial")).make(code, str(app), [])
    assert all(os.path.isfile(os.path.join(copy.home, name)) for name in kept + left)
    assert not os.path.islink(os.path.join(copy.home, "build"))
    assert "  copied: 7 files" in (plan := describe_files(job, code.snapshot))
    assert "  linked: a.txt, env, m.ckpt" in plan and "  shared: data" in plan
    copy.collect()
    assert os.listdir(tmp_path / "trial") == []


def test_a_private_file_is_not_stored(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "login.yaml").touch(0o600)
    assert relative(frozen(tmp_path, {})[0].snapshot.files, tmp_path) == {"train.py"}


def test_a_file_with_a_secret_is_linked_and_code_with_one_is_stored_in_private(tmp_path):
    secret = {"a.yaml": "db:\n  password: plum", "b.txt": "pg://me:plum@db", "c.md": "Plum_4711"}
    plain = {"d.yaml": "token: ${oc.env:T}\nmax_tokens: 4096", "e.py": "f(password=args.password)"}
    snapshot = frozen(tmp_path, secret | plain, api_key="Plum_4711")[0].snapshot
    assert relative(snapshot.files, tmp_path) == {"train.py", *plain} and not snapshot.private
    assert relative(snapshot.links, tmp_path) >= set(secret)
    name = frozen(tmp_path, {"train.py": "API_KEY = 'plum'"})[0].store(Folder(tmp_path / "out"))
    assert (tmp_path / f"out/code/{name}.tar").stat().st_mode & 0o777 == 0o600


def test_the_sweeps_own_folder_is_left_out_but_for_the_users_files_there(tmp_path):
    files = dict.fromkeys(["exp/journal.jsonl", "exp/trials/0000/a", "exp/a.yaml"], "")
    for named, stored in {"other": set(), "exp/a.yaml": {"exp/a.yaml"}}.items():
        snapshot = frozen(tmp_path, files, sweep={"dir": "exp"}, file=named)[0].snapshot
        assert relative(snapshot.files, tmp_path) == {"train.py", *stored}
        assert str(tmp_path / "exp") not in snapshot.links


def test_only_what_the_code_mentions_is_linked_from_above(tmp_path):
    code = 'import util.io; open(f"../fold{n}"); glob("../*.csv"); Path("..") / "my-set"  # diary'
    wanted = ["util", "fold3", "a.csv", "my-set"]
    files = {f"../{name}": "" for name in (*wanted, "diary", "open.txt", ".bashrc")}
    (tmp_path / "a/b/app").mkdir(parents=True)
    snapshot = frozen(tmp_path / "a/b/app", files | {"train.py": code})[0].snapshot
    assert relative(snapshot.links, tmp_path / "a/b") == set(wanted)


def test_ignore_files_above_the_launch_folder_count(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitignore").write_text("*.bin\nscratch/\n")
    for folder, stored in {"app": set(), "scratch/try": {"b.bin"}}.items():
        code, _ = frozen(tmp_path / folder, {"a.yaml": "", "b.bin": ""})
        assert relative(code.snapshot.files, tmp_path / folder) == {"train.py", "a.yaml", *stored}


def test_a_home_folder_costs_no_more_than_the_limits_and_its_code_is_frozen(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MOST_ENTRIES", 60)
    monkeypatch.setattr(scan, "MOST_DATA", 20)
    files = {f"project{p}/m{n}.py": "" for p in range(20) for n in range(10)}
    files |= {f"photos/2020/{n}.txt": "" for n in range(30)} | {".ssh/id": "", ".local/a.py": ""}
    code, _ = frozen(tmp_path, files | {"train.py": "import zoo.net", "zoo/net.py": ""})
    snapshot = code.snapshot
    assert "zoo/net.py" in relative(snapshot.files, tmp_path) and len(snapshot.files) <= 62
    assert {"photos", ".local", "project9"} <= relative(snapshot.links, tmp_path)
    assert ".ssh" not in snapshot.to_json().decode()


def test_a_package_called_data_is_frozen_and_its_downloads_are_shared(tmp_path):
    files = {"train.py": "import data", "data/__init__.py": "", "data/mnist/0.gz": "1"}
    snapshot = frozen(tmp_path, files | {"assets/data/a.txt": ""})[0].snapshot
    assert {"data/__init__.py", "assets/data/a.txt"} <= relative(snapshot.files, tmp_path)
    assert relative(snapshot.shared, tmp_path) == {"data/mnist"}


def test_a_node_without_the_launch_folder_gets_the_code_from_the_sweep(tmp_path):
    app, folder = tmp_path / "app", Folder(tmp_path / "sweep")
    code, _ = frozen(app, {"data/load.py": "1", "data/x.csv": "1", "m.pt": "1", "a/b.yaml": "2"})
    name = code.store(folder)
    assert code.is_in(str(app))
    (app / "data/load.py").write_text("stale")
    os.utime(app / "data/load.py", (1, 1))
    assert not code.is_in(str(app))
    app.rename(tmp_path / "gone")
    (copy := WorkingCopy(tmp_path / "trial")).make(Code.load(folder, name), str(app), [])
    found = Folder(copy.home).files("")
    assert found == ["a/b.yaml", "data/load.py", "train.py"]
    with tarfile.open(folder.uri(f"code/{name}.tar")) as archive:
        assert archive.getnames() == found
    folder.write_bytes(f"code/{name}.tar", code.archive.replace(b"2", b"3"))
    with pytest.raises(UsageError, match="gone or damaged"):
        Code.load(folder, name)


def test_a_killed_trials_copy_gives_only_what_it_wrote_even_without_its_times(tmp_path):
    code, _ = frozen(tmp_path / "app", {"a.txt": "1", "b.txt": "1"})
    (copy := WorkingCopy(tmp_path / "trial")).make(code, str(tmp_path / "app"), [])
    Folder(copy.home).write_bytes("b.txt", b"2")
    subprocess.run(["cp", "-r", tmp_path / "trial", tmp_path / "copied"], check=True)
    WorkingCopy(tmp_path / "copied").collect()
    assert Folder(tmp_path / "copied").files("") == ["files/b.txt"]


def test_the_code_is_followed_through_a_shell_script_and_a_link(tmp_path):
    (tmp_path / "train.py").symlink_to("tools/real.py")
    (tmp_path / "tools").mkdir()
    files = {"run.sh": "python train.py", "train.py": "import net", "net.py": ""}
    snapshot = frozen(tmp_path, files, task=None, sweep={"command": "./run.sh"})[0].snapshot
    assert set(snapshot.fingerprints) == set(files)
    assert snapshot.links[str(tmp_path / "train.py")] == "tools/real.py"


def test_the_size_limit_names_the_largest_files(tmp_path):
    files = {".rayignore": "!large.txt", "large.txt": "x" * 2**21}
    with pytest.raises(UsageError, match=r"(?s)2 MiB .*large.txt.*max_code_size=2097162"):
        frozen(tmp_path, files, cluster={"max_code_size": "1MiB"})


@pytest.mark.parametrize("name", ["NCCL_P2P_DISABLE", "PYTORCH_CUDA_ALLOC_CONF", "HOME"])
def test_code_that_names_a_variable_of_cudas_is_noted(tmp_path, name):
    code, _ = frozen(tmp_path, {"train.py": f"import os\ndef fit(cfg): os.environ[{name!r}] = '1'"})
    assert code.snapshot.tunes_cuda == (name != "HOME")
