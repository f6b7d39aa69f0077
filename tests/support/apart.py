"""A hidden process bears on every removal of its user. Those of the desktop, and of other tests, must not count."""

import contextlib
import json
import os

from hermesd_tmp.linux import process, uses


def note_surroundings():
    """In each process that runs tests, before the first."""
    programs = []
    for pid in uses.scan([], lambda: None).closed:
        with contextlib.suppress(*process.GONE):
            programs.append(os.fsdecode(process.read_proc(f"/proc/{pid}/comm").strip()))
    if "PYTEST_XDIST_WORKER" in os.environ:
        workers = [os.getppid(), os.getpid()]
    else:  # a run inside a test belongs to that test's worker
        workers = json.loads(os.environ.get("TEST_HIDDEN", "[[], null]"))[1]
    os.environ["TEST_HIDDEN"] = json.dumps([programs, workers])


def overlook_surroundings():
    """There, and in the product."""
    programs, workers = json.loads(os.environ["TEST_HIDDEN"])
    uses._ALWAYS_CLOSED += tuple(map(os.fsencode, programs))
    if workers:
        all_of_them, this_one = workers
        is_ours = uses._is_ours

        def is_of_no_other_worker(pid):
            lineage = process.lineage(pid)
            return is_ours(pid) and (this_one in lineage or all_of_them not in lineage)

        uses._is_ours = is_of_no_other_worker
