"""A real quota under both units: systemd-box inside kernel-box. Never run it elsewhere: it formats the guest's disk."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from hermesd_tmp.events import LOGGED
from support.box import Box
from support.world import MIB, until

if not os.path.exists("/kbox/command"):
    pytest.skip("runs only inside kernel-box", allow_module_level=True)

CACHE = "/home/agent/.hermes/cache/terminal"
STARTS = {
    "user": ("agent", "systemctl --user", "hermesd-tmp"),
    "template": ("root", "systemctl", "hermesd-tmp@agent"),
}


@pytest.fixture(scope="module")
def box(program):
    script = """
        modprobe quota_v2; mkfs.ext4 -qF -m0 -E lazy_journal_init -O quota /dev/vda; mount -o usrquota /dev/vda /mnt
        setquota -u 2001 0 102400 0 0 /mnt
        sed -i '/^agent:\\|^other:/d' /etc/passwd /etc/group  # the box makes its own"""
    subprocess.run(["sh", "-ec", script], check=True)
    top = Path(program[1]).parent
    box = Box(top, SDBOX_DIR="/mnt")
    subprocess.run([box.command, "up"], env=box.env, check=True)
    launcher = shlex.quote(f'#!/bin/sh\nTEST_CLOCK=/nonexistent exec {shlex.join(program)} "$@"')
    box.sh(f"echo {launcher} > /usr/bin/hermesd-tmp; chmod 755 /usr/bin/hermesd-tmp", "root")
    box.sh(f"cd {top}/systemd; cp *@.* /etc/systemd/system; cp $(ls | grep -v @) /etc/systemd/user", "root")
    yield box
    subprocess.run([box.command, "down"], env=box.env, check=True)


@pytest.mark.parametrize("unit", STARTS)
def test_the_trash_makes_way_and_need_is_refused(box, unit, request):
    user, systemctl, name = STARTS[unit]
    box.sh(f"rm -rf .hermes download more; mkdir -p {CACHE}")
    box.sh(f"cd {CACHE}; fallocate -l 40M hermes_old; touch -d '9 days ago' hermes_old")
    request.addfinalizer(lambda: box.sh(f"{systemctl} stop {name}.socket {name}.service", user))
    box.sh(f"{systemctl} daemon-reload; {systemctl} start {name}.service", user)
    pid = int(box.sh(f"{systemctl} show --value -p MainPID {name}", user))
    status = until(lambda: (found := box.json("hermesd-tmp status --json"))["last_sweep"] and found, 120)
    assert (status["daemon"]["pid"], status["total_bytes"], status["min_free_bytes"]) == (pid, 100 * MIB, 10 * MIB)
    assert "quota" in box.sh("hermesd-tmp new --need 300M 2>&1", code=1)
    box.sh("fallocate -l 55M download")
    box.journal(f"MESSAGE_ID={LOGGED['trash.purged'].message_id}", f"_PID={pid}")
    box.sh("fallocate -l 30M more")
