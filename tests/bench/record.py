"""A daemon that writes down what its policy sees of the bytes of the smallest disk, for test_policy.py.

usage: record.py FILE. runaways.py starts it in place of the daemon if RECORD names a file on another disk.
"""

import json
import sys

from hermesd_tmp.cli.main import main
from hermesd_tmp.pressure import policy


def step(before, now, real=policy.step):
    state, actions = real(before, now)
    if now.floor % policy.BLOCK and now.floor < 16 << 20:
        jobs = [[job, *work] for job, work in now.jobs.items()] if now.has_jobs else None
        row = [round(now.at, 4), now.free, now.floor, jobs, now.is_reclaiming]
        print(json.dumps(row, separators=(",", ":")), file=out, flush=True)
    return state, actions


with open(sys.argv[1], "w") as out:
    policy.step, sys.argv[1:] = step, ["serve"]
    main()
