"""Several hosts on this machine, each with its own network, name, /tmp and process ids.

They are joined by a switch that leads nowhere else. As on Debian, a host's own name is 127.0.1.1.
Needs root and iproute2.

    with hosts(shared_folder) as lan:
        head, worker = lan.add(cpus=0), lan.add(cpus=1, gpus=1)
        subprocess.run([*head.enter(folder), "python", "-m", "sweep", lan.setting], env=lan.env)
"""

import os
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil

TESTS = Path(__file__).parents[1]
_SPACES = ("net", "uts", "mount", "pid")
_MOST = 250


def _holder(stack, spaces, script):
    """Start a shell in new namespaces. Gives its process, and a way to end them all at once."""
    command = ["unshare", *(f"--{space}" for space in spaces), "--fork", "--kill-child"]
    shell = ["bash", "-ec", f"{script}\necho ready\nread || true"]
    outer = subprocess.Popen([*command, *shell], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(outer)
    assert outer.stdout.readline() == b"ready\n", "could not make namespaces"
    return psutil.Process(outer.pid).children()[0], outer.stdin.close


class Host:
    def __init__(self, lan, index):
        self._lan, self._port = lan, f"port{index}"
        self.name, self.ip = f"host{index}", f"10.55.0.{index + 1}"
        self._stack = stack = lan.stack.enter_context(ExitStack())
        names = [f"127.0.1.1 {self.name}", "127.0.0.1 localhost"]
        names += [f"10.55.0.{n + 1} host{n}" for n in range(_MOST) if n != index]
        own = shlex.quote(mkdtemp(prefix=".host-", dir=lan.shared))
        script = [f"hostname {self.name}", "mount -t proc proc /proc", f"mount -t tmpfs tmp {own}"]
        for path in {lan.shared, TESTS.parent, Path(sys.prefix), Path(sys.base_prefix)}:
            if path.is_relative_to("/tmp"):
                inside = f"{own}/{shlex.quote(str(path.relative_to('/tmp')))}"
                script += [f"mkdir -p {inside}", f"mount --bind {shlex.quote(str(path))} {inside}"]
        script += [
            f"mount --rbind {own} /tmp",
            f"printf '%s\\n' {shlex.join(names)} >/tmp/hosts",
            "touch /tmp/resolv.conf",
            *(f"mount --bind /tmp/{name} /etc/{name}" for name in ("hosts", "resolv.conf")),
        ]
        self._init, self._kill = _holder(stack, _SPACES, "\n".join(script))
        lan.ip(f"link add {self._port} type veth peer name eth0 netns {self._init.pid}")
        lan.ip(f"link set {self._port} master switch up")
        up = f"ip link set lo up; ip address add {self.ip}/24 dev eth0; ip link set eth0 up"
        subprocess.run([*self.enter(), "sh", "-ec", up], check=True)

    def enter(self, folder="/"):
        """The words that run a command on this host."""
        spaces = (f"--{space}" for space in _SPACES)
        return ["nsenter", f"--target={self._init.pid}", *spaces, f"--wdns={folder}"]

    def start_ray(self, cpus, gpus, env):
        """Start a node. The first of a LAN is its head."""
        lan = self._lan
        arguments = [self.ip, self.name, cpus, gpus, lan.address or ""]
        node = subprocess.Popen(
            [*self.enter(TESTS), sys.executable, "-m", "support.hosts", *map(str, arguments)],
            env=lan.env | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(node)
        self._stack.callback(self._kill)
        lan.address = node.stdout.readline().strip()
        assert lan.address, "Ray did not start"

    def cut(self):
        """Drop all its packets. It still sees the shared folder."""
        self._lan.ip(f"link set {self._port} nomaster")

    def heal(self):
        self._lan.ip(f"link set {self._port} master switch")

    def power_off(self):
        self._stack.close()

    def processes(self):
        """Its live processes, by their ids on this host."""
        found, space = {}, os.readlink(f"/proc/{self._init.pid}/ns/pid")
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                here = os.readlink(f"/proc/{process.pid}/ns/pid") == space
                if here and process.status() != psutil.STATUS_ZOMBIE:
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    ids = next(line for line in status.splitlines() if line.startswith("NSpid"))
                    found[int(ids.split()[-1])] = process
        return found

    def kill(self, name):
        """Kill this host's processes of that name, such as its raylet."""
        for process in self.processes().values():
            with suppress(psutil.NoSuchProcess):
                if process.name() == name:
                    process.kill()


class Lan:
    def __init__(self, stack, shared):
        self.stack, self.shared = stack, Path(shared)
        self.address, self._hosts = None, 0
        self.env = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.env["TMPDIR"] = "/tmp"
        self._switch, _ = _holder(stack, ["net"], "ip link add switch up type bridge")

    @property
    def setting(self):
        return f"cluster.address={self.address}"

    def ip(self, words):
        command = ["nsenter", f"--target={self._switch.pid}", "--net", "ip", *words.split()]
        subprocess.run(command, check=True)

    def add(self, cpus=1, gpus=0, env=None):
        """Add a host with a Ray node."""
        host, self._hosts = Host(self, self._hosts), self._hosts + 1
        host.start_ray(cpus, gpus, env or {})
        return host


def can_make_hosts():
    with suppress(OSError):
        command = ["unshare", *(f"--{space}" for space in _SPACES), "--fork", "ip", "link"]
        return subprocess.run(command, capture_output=True).returncode == 0
    return False


@contextmanager
def hosts(shared):
    with ExitStack() as stack:
        yield Lan(stack, shared)


def _serve(ip, name, cpus, gpus, address):
    from support.cluster import LocalCluster
    from sweep.cluster.embedded import EmbeddedRay, Size

    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with EmbeddedRay(ip, os.environ["RAY_AUTH_TOKEN"]) as ray:
        if address:
            ray.join(address, Size(int(cpus), list(map(str, range(int(gpus)))), True), name)
        else:
            cluster = LocalCluster(ray)
            cluster.add_node(int(cpus), int(gpus), name=name)
            address = cluster.address
        print(address, file=answer, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
