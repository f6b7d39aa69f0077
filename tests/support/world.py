"""A scratch HOME, and the product running in it as an unprivileged user."""

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from hermesd_tmp import Client, Error

HOUR, DAY, MIB = 3600, 86400, 1 << 20
IS_ROOT = os.geteuid() == 0
CAN_MOUNT = IS_ROOT or bool(os.environ.get("IN_USER_NAMESPACE"))
# Used when the tests run as root. A hidden process bears on every removal of its user, so each worker has its own.
USER = 61001 + 10 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
OTHER_USER = USER + 1
REPO = Path(__file__).parents[2]
HERMES_BIN = REPO / ".venv-hermes/bin"
MARKERS = {".gitignore", "CACHEDIR.TAG"}
SOAK = bool(os.environ.get("SOAK"))
# As TEST_PRELUDE: the product kills itself just before or just after its Nth change to the disk.
DIE = """
import itertools
import hermesd_tmp.linux.disk as disk
points = itertools.count()
def mortal(call):
    def point():
        if next(points) == {point}:
            os.kill(os.getpid(), 9)
    def wrapped(*arguments, **options):
        point()
        result = call(*arguments, **options)
        point()
        return result
    return wrapped
for name in "mkdir rename replace unlink rmdir symlink utime".split():
    setattr(os, name, mortal(getattr(os, name)))
disk.rename_noreplace = mortal(disk.rename_noreplace)
"""


def require(condition, reason):
    if not condition:
        pytest.skip(reason)


def require_programs(*programs):
    for program in programs:
        require(shutil.which(program), f"needs {program}")


def until(condition, seconds=120, what="it"):
    """Wait for something that is bound to happen. The limit only keeps a failure from hanging.

    A condition that starts a process is tried less often, or waiting would take the cores from the other tests.
    """
    deadline = (began := time.monotonic()) + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(min(max(3 * (time.monotonic() - began), 0.01), 0.3))
        began = time.monotonic()
    return value


def usually(cases, *these):
    """The cases of a test. Only these are run by `make test`, and the others by `make soak`."""
    assert all(each in list(cases) for each in these)
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=[] if case in these else pytest.mark.soak)
        for case in cases
    ]


def wait_for(datagrams, start):
    return until(lambda: (text := datagrams.recv(65536).decode()).startswith(start) and text)


def snapshot(top):
    """Names, modes and contents below a directory."""
    found = {}
    for directory, subdirectories, files in os.walk(top):
        for path in (Path(directory, name) for name in subdirectories + files if name not in MARKERS):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(top))] = path.lstat().st_mode, content
    return found


class Wire:
    """A raw connection to the daemon."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(30)
        self.lines = self.socket.makefile("rb")

    def send(self, message):
        self.socket.sendall(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")

    def read(self):
        line = self.lines.readline()
        return json.loads(line) if line else None

    def ask(self, message):
        self.send(message)
        return self.read()

    def close(self):
        self.lines.close()
        self.socket.close()


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def guards_of(daemon):
    """A daemon's guard has a process group of its own."""
    found = subprocess.run(["pgrep", "-P", str(daemon.pid), "-f", "hermesd-tmp-guard"], capture_output=True)
    return [int(pid) for pid in found.stdout.split()]


class World:
    def __init__(self, program):
        self.program = program
        self.top = Path(tempfile.mkdtemp(prefix="ht", dir="/var/tmp"))  # short, for Unix sockets
        self.home = self.top / ".hermes"
        self.cache = self.home / "cache/terminal"
        self.state = self.home / "cache/hermesd-tmp"
        self.trash, self.doomed = (self.state / ".cache/default.tmp" / name for name in ("trash", "doomed"))
        self.socket = self.top / "sock"
        self.offset = 0
        self.daemon = None
        self.emitted = []  # by the fixture `home`
        self.cleanup = contextlib.ExitStack()
        self.env = {
            "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
            "LANG": "C.UTF-8",
            "HOME": str(self.top),
            "HERMESD_TMP_SOCKET": str(self.socket),
            "HERMES_MANAGED_DIR": str(self.top / "managed"),
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self.top}/bus",
            "TEST_CLOCK": str(self.top / "clock"),
            "TEST_HIDDEN": os.environ.get("TEST_HIDDEN", ""),
        }
        self.own(self.top)
        self.top.chmod(0o755)
        self.mkdir(self.cache)

    def close(self):
        self.cleanup.close()
        while strays := list(self._descendants()):  # a daemon that the plugin has started, or a notice on its way
            for pid in strays:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for link in Path("/var/tmp").glob(f"ht-{USER if IS_ROOT else os.geteuid()}/*"):  # the plugin's
            with contextlib.suppress(OSError):
                if os.readlink(link).startswith(f"{self.top}/"):
                    link.unlink()
        subprocess.run(["chmod", "-R", "u+rwx", self.top], capture_output=True)
        subprocess.run(["rm", "-rf", "--one-file-system", self.top], check=True)

    def _descendants(self):
        """They have inherited this world's clock."""
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if f"TEST_CLOCK={self.top}/clock\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                    yield pid

    # Files

    def own(self, path):
        if IS_ROOT:
            os.lchown(path, USER, USER)

    def mkdir(self, path):
        path = self.cache / path
        if not path.exists():
            self.mkdir(path.parent)
            path.mkdir(exist_ok=True)
            self.own(path)
        return path

    def write(self, path, content=b"x\n", hours=0):
        """A file, relative to the cache. Its directories in the cache are as old as it is."""
        path = self.cache / path
        self.mkdir(path.parent)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.own(path)
        for each in (path, *(parent for parent in path.parents if self.cache in parent.parents)):
            self.age(each, hours)
        return path

    def age(self, path, hours):
        then = self.now() - hours * HOUR
        os.utime(self.cache / path, (then, then), follow_symlinks=False)

    def job(self, name, hours, pid=999_999_999, exit=0, log=b"output\n"):
        self.write(f"hermes_bg_{name}.log", log, hours)
        self.write(f"hermes_bg_{name}.pid", f"{pid}\n", hours)
        if exit is not None:
            self.write(f"hermes_bg_{name}.exit", f"{exit}\n", hours)
        return f"hermes_bg_{name}"

    def names(self):
        return sorted(set(os.listdir(self.cache)) - MARKERS)

    def listed(self, directory):
        return os.listdir(directory) if directory.exists() else []

    def configure(self, temp_dir=None, home=None, **settings):
        text = f"terminal:\n  temp_dir: {temp_dir}\n" if temp_dir else ""
        text += "hermesd_tmp:\n" + "".join(f"  {key}: {value}\n" for key, value in settings.items())
        self.write(self.top / "config.new", text)
        shutil.move(self.top / "config.new", (home or self.home) / "config.yaml")
        self.own((home or self.home) / "config.yaml")

    def mount(self, *arguments):
        require(CAN_MOUNT, "mounting needs root")
        target = self.mkdir(arguments[-1])
        subprocess.run(["mount", *map(str, arguments[:-1]), target], check=True)
        self.cleanup.callback(subprocess.run, ["umount", "-l", target], capture_output=True)
        return target

    def small_disk(self, kind, path, megabytes=64, inodes=2048):
        require(
            not os.geteuid() or (CAN_MOUNT and kind == "tmpfs"), "mounting needs root; on tmpfs, a user namespace does"
        )
        if kind == "tmpfs":
            self.mount("-t", "tmpfs", "-o", f"size={megabytes}m,nr_inodes={inodes},mode=755", "small", path)
        elif kind == "btrfs":
            require_programs("mkfs.btrfs")
            image = self.top / f"{path.name}.img"
            with open(image, "wb") as file:
                file.truncate(max(megabytes, 128) * MIB)
            # With larger nodes, the 8 MiB of metadata count as full, and statvfs gives 0 once all chunks are allocated.
            subprocess.run(["mkfs.btrfs", "-q", "-m", "single", "-n4096", image], check=True, capture_output=True)
            self.mount("-o", "loop", image, path)
        elif kind == "xfs":
            require_programs("mkfs.xfs")
            image = self.top / f"{path.name}.img"
            with open(image, "wb") as file:
                file.truncate(max(megabytes + 80, 300) * MIB)  # its log takes 64
            subprocess.run(["mkfs.xfs", "-q", image], check=True, capture_output=True)
            self.mount("-o", "loop", image, path)
        else:
            require_programs("mkfs.ext4")
            image = self.top / f"{path.name}.img"
            mkfs = ["mkfs.ext4", "-qF", "-m0", "-b4096", f"-N{inodes}", image, f"{megabytes + 6}M"]
            subprocess.run(mkfs, check=True, capture_output=True)
            self.mount("-o", "loop", image, path)
        self.own(path)

    def free(self):
        return shutil.disk_usage(self.home).free

    def fill_to(self, left, name="download"):
        """Take space on the home's disk. In two steps, since btrfs takes room for its own books as it goes."""
        for wanted in (left + 64 * MIB, left):
            self.sync()
            with open(self.home / name, "ab") as file, contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), file.tell(), self.free() - wanted)
        self.own(self.home / name)
        self.sync()

    def sync(self):
        subprocess.run(["sync", "-f", self.home], check=True)

    def fuse(self, path, *options, source=None):
        """A FUSE mount of a directory, by default a new one. Returns its server, for the test to stop."""
        require(IS_ROOT and os.path.exists("/dev/fuse"), "needs root and /dev/fuse")
        require_programs("bindfs")
        source, target = source or Path(tempfile.mkdtemp(dir=self.top)), self.mkdir(path)
        self.own(source)
        server = subprocess.Popen(
            [
                "bindfs",
                "-f",
                "-o",
                ",".join(["attr_timeout=0", "nonempty", *options]),
                source,
                os.path.relpath(target, self.top),
            ],
            cwd=self.top,
        )
        self.cleanup.callback(subprocess.run, ["umount", "-lc", target], capture_output=True)
        self.cleanup.callback(lambda: (server.kill(), server.wait()))
        until(lambda: f" {target} " in Path("/proc/self/mountinfo").read_text() and os.statvfs(target))
        return server

    # Time

    def now(self):
        return time.time() + self.offset

    def advance(self, hours):
        self.offset += hours * HOUR
        os.symlink(str(self.offset), self.top / "clock.new")
        os.replace(self.top / "clock.new", self.top / "clock")

    def next_sweep(self, hours=1):
        """Move the clock on, and wait for the daemon's timer to sweep."""
        self.advance(hours)
        return self.swept_since(self.now() - 60)

    def swept_since(self, moment):
        return until(lambda: (last := self.client.status({})["last_sweep"]) and last["time"] >= moment and last)

    # Processes

    def freeze(self, process):
        process.send_signal(signal.SIGSTOP)
        tasks = Path(f"/proc/{process.pid}/task")
        until(lambda: all("\nState:\tT" in (task / "status").read_text() for task in tasks.iterdir()))

    def spawn(self, *argv, env=None, user=USER, **options):
        ids = {"user": user, "group": user, "extra_groups": []} if IS_ROOT else {}
        options = {"cwd": self.top, "stdin": subprocess.DEVNULL, "start_new_session": True} | options
        process = subprocess.Popen([str(word) for word in argv], env=self.env | (env or {}), **ids, **options)
        self.cleanup.callback(self.end, process)
        return process

    def end(self, process):
        with process:
            if process.poll() is None:
                guards = guards_of(process)
                os.killpg(process.pid, signal.SIGKILL)
                for guard in guards:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(guard, signal.SIGKILL)

    def run(self, *argv, code=0, input=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.spawn(*argv, text=True, errors="surrogateescape", **pipes, **options)
        out, err = process.communicate(input, timeout=300)
        assert code is None or process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(argv, process.returncode, out, err)

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **{"cwd": self.cache} | options).stdout

    def python(self, code, **options):
        """A process that runs some code, and then waits."""
        script = f"import os, sys, time\n{code}\nprint(flush=True)\ntime.sleep(600)"
        process = self.spawn(self.program[0], "-c", script, stdout=subprocess.PIPE, **options)
        assert select.select([process.stdout], [], [], 30)[0] and process.stdout.readline()
        return process

    def library(self, code, **options):
        """What a program that imports the package prints."""
        env = {"PYTHONPATH": os.path.dirname(self.program[1])} | options.pop("env", {})
        return self.run(self.program[0], "-", input=code, env=env, **options).stdout

    def cli(self, *arguments, prefix=(), **options):
        return self.run(*prefix, *self.program, *arguments, **options)

    def json(self, command, *arguments, **options):
        return json.loads(self.cli(command, "--json", *arguments, **options).stdout)

    def serve(self, prefix=(), wait=True, **options):
        started = self.now()
        with open(self.top / "log", "ab") as log:
            self.daemon = self.spawn(*prefix, *self.program, "serve", **{"stderr": log} | options)
        self.client = self.connect()
        until(self._answers)
        if wait:
            self.swept_since(started)
        return self.client

    def connect(self, home=None):
        return self.cleanup.enter_context(Client(home or self.home, socket_path=self.socket))

    def wire(self):
        return self.cleanup.enter_context(contextlib.closing(Wire(self.socket)))

    def events(self, home=None):
        """A function that waits for the next event with the given fields."""
        stream = self.connect(home).subscribe(timeout=120)

        def wait(event, **fields):
            try:
                return next(each for each in stream if each.items() >= (fields | {"event": event}).items())
            except Error as error:
                if error.name != "timeout":
                    raise
                raise AssertionError(f"waited in vain for {event}") from error

        return wait

    def stop(self):
        self.daemon.terminate()
        assert self.daemon.wait(30) == 0

    def log(self):
        path = self.top / "log"
        return path.read_text() if path.exists() else ""

    def logged(self, text):
        return until(lambda: next((line for line in self.log().splitlines() if text in line), None), what=text)

    def _answers(self):
        assert self.daemon.poll() is None, self.log()
        with contextlib.suppress(Error):
            return self.client.ping()
        return None
