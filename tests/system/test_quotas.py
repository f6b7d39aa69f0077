"""Real quotas. Few kernels that tests run on have them, so the cases in support/ run on one of Debian's."""

import os
import platform
import re
import shutil
import subprocess
import sys

import pytest
from support.world import IS_ROOT, REPO, require, require_programs, usually

# The first is quick, but cannot save the registers of a processor with AMX. The second runs under QEMU.
KERNELS = ("user-mode-linux", "linux-image-amd64")
BOX = {"KBOX_DEBS": "quota", "KBOX_DISKS": "512M 512M", "KBOX_TIMEOUT": "1200"}


@pytest.mark.timeout(1500)
@pytest.mark.parametrize("cases", usually(["quota_cases", "quota_unit_cases"], "quota_cases"))
def test_the_quota_is_the_disk(cases):
    require(IS_ROOT and platform.machine() == "x86_64", "booting a kernel needs root and x86-64")
    require_programs("apt-get", "depmod", "cpio", "xz", "mkfs.ext4", "mkfs.xfs", "systemctl", "dbus-daemon")
    run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"tests/support/{cases}.py"]
    for kernel in KERNELS if shutil.which("qemu-system-x86_64") else KERNELS[:1]:
        done = subprocess.run(
            [REPO / "tests/support/kernel-box", "sh", "-c", 'echo booted; exec "$@"', "-", "env", "NO_SKIPS=1", *run],
            env=os.environ | BOX | {"KBOX_KERNEL": kernel},
            cwd=REPO,
            capture_output=True,
            text=True,
        )
        if done.stdout.startswith("booted"):
            break
    require(done.stdout.startswith("booted"), f"no kernel boots here; qemu-system-x86 may help: {done.stderr[:300]}")
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and re.search(r"\d+ passed", done.stdout)
