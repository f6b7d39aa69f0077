"""Real quotas. Few kernels that tests run on have them, so support/quota_cases.py runs on one of Debian's."""

import os
import platform
import re
import subprocess
import sys

from support.world import IS_ROOT, REPO, require, require_programs


def test_the_quota_is_the_disk():
    require(IS_ROOT and platform.machine() == "x86_64", "booting a user-mode kernel needs root and x86-64")
    require_programs("apt-get", "depmod", "cpio", "xz", "mkfs.ext4", "mkfs.xfs")
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/support/quota_cases.py"]
    done = subprocess.run(
        [REPO / "tests/support/kernel-box", "sh", "-c", 'echo booted; exec "$@"', "-", "env", "NO_SKIPS=1", *pytest],
        env=os.environ | {"KBOX_DEBS": "quota", "KBOX_DISKS": "512M 512M", "KBOX_TIMEOUT": "500"},
        cwd=REPO,
        capture_output=True,
        text=True,
    )
    require(done.stdout.startswith("booted"), f"the kernel cannot be fetched, or does not boot here: {done.stderr}")
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and re.search(r"\d+ passed", done.stdout)
