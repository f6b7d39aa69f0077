"""Real quotas. Few kernels that tests run on have them, so the cases in support/ run on one of Debian's."""

import os
import platform
import re
import subprocess
import sys

import pytest
from support.world import IS_ROOT, REPO, require, require_programs


@pytest.mark.parametrize("cases", ["quota_cases", "quota_unit_cases"])
def test_the_quota_is_the_disk(cases):
    require(IS_ROOT and platform.machine() == "x86_64", "booting a user-mode kernel needs root and x86-64")
    require_programs("apt-get", "depmod", "cpio", "xz", "mkfs.ext4", "mkfs.xfs", "systemctl", "dbus-daemon")
    run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"tests/support/{cases}.py"]
    done = subprocess.run(
        [REPO / "tests/support/kernel-box", "sh", "-c", 'echo booted; exec "$@"', "-", "env", "NO_SKIPS=1", *run],
        env=os.environ | {"KBOX_DEBS": "quota", "KBOX_DISKS": "512M 512M", "KBOX_TIMEOUT": "500"},
        cwd=REPO,
        capture_output=True,
        text=True,
    )
    require(done.stdout.startswith("booted"), f"the kernel cannot be fetched, or does not boot here: {done.stderr}")
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and re.search(r"\d+ passed", done.stdout)
