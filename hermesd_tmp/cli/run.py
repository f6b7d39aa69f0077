"""`run`: a command in a leased session of its own."""

import contextlib
import os
import resource
import signal
import time
from argparse import Namespace

from hermesd_tmp.cli import output, variables
from hermesd_tmp.cli.commands import PATIENCE
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.hermes_plugin.programs import program_of
from hermesd_tmp.linux.handover import handing_over
from hermesd_tmp.text import escape, shown, unescape

_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_STOPPING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_PATIENCE_AFTER_SIGNAL = 3.0  # whoever sent it is waiting for the end
_FORWARDED = {*_STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH}


def run(home: str, args: Namespace) -> int:
    argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    if not argv or not argv[0]:
        raise Error("usage", "run needs a command", "write hermesd-tmp run -- COMMAND")
    if args.detach:
        return _detach(home, argv, args)
    path, env = _open_session(home, argv, args)
    try:
        if not args.rm:
            # Becoming the command passes everything through, and the lease stays with the pid.
            for number in _IGNORED_BY_PYTHON:
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(argv[0], argv, env)
        with handing_over(path):
            code, was_signalled = _wait(_spawn(argv, env))
    except OSError as error:
        return _cannot_run(home, args, path, argv, error)
    _close_session(home, args, path, delete=True, patience=_PATIENCE_AFTER_SIGNAL if was_signalled else PATIENCE)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # KILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        signal.raise_signal(-code)
    return code


def _open_session(home: str, argv: list[str], args: Namespace) -> tuple[str, dict[str, str]]:
    with Client(home, timeout=PATIENCE, clock=args.clock) as client:
        since = time.time()
        session = client.session_open(args.name, pid=os.getpid(), need=args.need)
        _attribute(client, argv, args, since, session["path"])
    output.warn(session["warnings"])
    path = unescape(session["path"])
    return path, variables.for_session(path, session["managed"], os.environ)


def _attribute(client: Client, argv: list[str], args: Namespace, since: float, path: str) -> None:
    """It ends before it begins, so that it is given only this path, and not whatever else appears meanwhile."""
    with contextlib.suppress(Error):  # an older daemon knows no owners
        client.attribute(args.name, program=program_of(argv), since=since, until=0, paths=[unescape(path)])


def _close_session(home: str, args: Namespace, path: str, delete: bool, patience: float = PATIENCE) -> None:
    try:
        with Client(home, timeout=patience, clock=args.clock) as client:
            client.session_close(path, delete)
    except Error as error:
        output.warn([str(error)])


def _cannot_run(home: str, args: Namespace, path: str, argv: list[str], error: OSError) -> int:
    _close_session(home, args, path, delete=not args.name)  # a named one may hold earlier work
    output.fail(Error("cannot_run", f"cannot run {shown(argv[0])}: {error.strerror}", "check its name and PATH"))
    return 127 if isinstance(error, FileNotFoundError) else 126


def _spawn(argv: list[str], env: dict[str, str], log: int | None = None) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED | {signal.SIGCHLD})
    redirections = [] if log is None else [(os.POSIX_SPAWN_DUP2, log, 1), (os.POSIX_SPAWN_DUP2, log, 2)]
    return os.posix_spawnp(argv[0], argv, env, file_actions=redirections, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)


def _wait(pid: int) -> tuple[int, bool]:
    """Pass signals on until the child ends, and then take them ourselves again.

    Returns its exit code, or minus the signal that killed it, and whether it was told to stop.
    """
    was_signalled = False
    while True:
        received = signal.sigwaitinfo(_FORWARDED | {signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                break
            continue
        was_signalled |= received.si_signo in _STOPPING
        # What the terminal sends, such as Ctrl-C, has reached the child already. A hang-up has not.
        if received.si_pid != pid and (received.si_code <= 0 or received.si_signo == signal.SIGHUP):
            os.kill(pid, received.si_signo)
    while signal.sigtimedwait(_FORWARDED, 0):  # these were meant for the child
        was_signalled = True
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
    return os.waitstatus_to_exitcode(status), was_signalled


def _detach(home: str, argv: list[str], args: Namespace) -> int:
    """Fork a supervisor, and return once it has said whether the job started."""
    answer, tell = os.pipe()
    if os.fork():
        os.close(tell)
        return (os.read(answer, 1) or b"\1")[0]
    status = 1
    try:
        os.setsid()
        status = _supervise(home, argv, args, tell)
    except Error as error:
        status = output.fail(error, args.json)
    except OSError as error:
        status = output.fail(Error("io_error", f"cannot start the job: {error}", "see hermesd-tmp status"), args.json)
    finally:
        with contextlib.suppress(OSError):  # the caller has left
            os.write(tell, bytes([status]))
        os._exit(status)


def _supervise(home: str, argv: list[str], args: Namespace, tell: int) -> int:
    path, env = _open_session(home, argv, args)
    with Client(home, timeout=PATIENCE, clock=args.clock) as client:
        since = time.time()
        job = client.job_open()
        _attribute(client, argv, args, since, job["log"])
    log = os.open(unescape(job["log"]), os.O_WRONLY | os.O_APPEND)  # open here until the exit code is written
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    afterwards = contextlib.ExitStack()
    if args.rm:
        afterwards.enter_context(handing_over(path))
    try:
        pid = _spawn(argv, env, log)
    except OSError as error:
        os.unlink(unescape(job["log"]))
        return _cannot_run(home, args, path, argv, error)
    _write_number(job["pid"], pid, log)
    with contextlib.suppress(OSError):  # nobody reads it
        output.print_json(job | {"session": escape(path)}) if args.json else output.print_path(job["log"])
    os.dup2(null, 1)
    os.dup2(log, 2)
    with contextlib.suppress(OSError):  # the caller has left
        os.write(tell, b"\0")
    code, _ = _wait(pid)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)  # the exit code is written, whatever comes
    afterwards.close()
    _close_session(home, args, path, args.rm, _PATIENCE_AFTER_SIGNAL)
    _write_number(job["exit"], code if code >= 0 else 128 - code, log)
    return 0


def _write_number(path: str, number: int, log: int) -> None:
    with open(os.open(unescape(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{number}\n")
        if os.geteuid() == 0:  # the log belongs to the home's owner
            os.fchown(file.fileno(), os.fstat(log).st_uid, os.fstat(log).st_gid)
