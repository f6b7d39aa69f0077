"""The trees that every cleaner is run on."""

import os
import time

HOUR = 3600
# Unexpired files are over 6 hours old, as most of a real cache is, so that the daemon has to ask the kernel about them.
YOUNG, OLD = 30 * HOUR, 100 * HOUR


def touch(path, age):
    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    backdate(path, age)


def backdate(path, age):
    then = time.time() - age
    os.utime(path, (then, then))


def sandbox(path, files, age):
    os.mkdir(path)
    for number in range(files):
        touch(f"{path}/file{number}.py", age)
    backdate(path, age)


def mixed(root, files, half, age):
    """One half (0 or 1) of a tree of empty files: half of them in triplets, half in sandboxes of 100."""
    for number in range(half, files // 6, 2):
        for suffix in ("log", "pid", "exit"):
            touch(f"{root}/hermes_bg_proc_{number:012x}.{suffix}", age)
    for number in range(half, files // 200, 2):
        sandbox(f"{root}/hermes_sandbox_{number:08x}", 100, age)


def active(root):
    for number in range(200):
        sandbox(f"{root}/hermes_sandbox_{number:08x}", 500, 60)


def flat(root, entries, content="x"):
    for number in range(entries):
        with open(f"{root}/hermes_leak_{number:016x}", "w") as file:
            file.write(content)


def count(root):
    return sum(len(set(files) - {".gitignore", "CACHEDIR.TAG"}) for _, _, files in os.walk(root))
