"""Signalling a process, and telling what it has made of a signal."""

import os
import re
import signal
import time

from hermesd_tmp.linux import process, syscalls
from hermesd_tmp.linux.syscalls import closing_fd

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_TURN = 1_000_000  # nanoseconds of CPU time, many times what it takes to fill a pipe


def send(identity: str, number: int) -> bool:
    """Through a pidfd, so that it can never reach the next owner of the pid. False if it is gone, or not ours."""
    if not (pid := process.pid_if_alive(identity)):
        return False
    try:
        with closing_fd(syscalls.pidfd_open(pid)) as fd:
            if is_the_same := process.pid_if_alive(identity) == pid:
                syscalls.pidfd_send_signal(fd, number)
    except (ProcessLookupError, PermissionError):
        return False
    return is_the_same


def is_told_to_end(pid: int) -> bool:
    """A stopped process takes no signal but KILL, so a timeout or a `kill` would wait for ever."""
    return any(_has(pid, rb"S..Pnd", number) and not _has(pid, rb"SigBlk", number) for number in _ENDING)


def has_gone_on(pid: int) -> bool:
    """After a SIGSTOP. One that is inside a long system call has not, though it is not in state T yet."""
    try:
        if _has(pid, rb"S..Pnd", signal.SIGSTOP):
            return False
        tasks = [f"/proc/{pid}/task/{task}/stat" for task in os.listdir(f"/proc/{pid}/task")]
        states = {process.read_proc(task).rpartition(b")")[2].split()[0] for task in tasks}
    except process.GONE:
        return False
    return bool(states & {b"R", b"S"}) and not states & {b"T", b"t"}


def wait_until_stopped(pid: int, patience: float) -> None:
    deadline = time.monotonic() + patience
    while (found := process.find(pid)) and not found.is_stopped and time.monotonic() < deadline:
        time.sleep(0.0002)


def waits_for_pipe(pid: int, patience: float) -> bool:
    """To write to it. One that is only ready to run may be in the middle of that, so it is given a turn first."""
    deadline, enough = time.monotonic() + patience, process.cpu_time(pid) + _TURN
    while (call := process.read_if_there(f"/proc/{pid}/wchan")) == b"0":
        if time.monotonic() > deadline or process.cpu_time(pid) > enough:
            break
        time.sleep(0.0002)
    return call.endswith(b"pipe_write")


def _has(pid: int, field: bytes, number: int) -> bool:
    masks = re.findall(field + rb":\s*(\w+)", process.read_if_there(f"/proc/{pid}/status"))
    return any(int(mask, 16) >> number - 1 & 1 for mask in masks)
