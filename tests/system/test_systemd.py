"""Both shipped units, under a real systemd and journald."""

import re
import shlex
import types

import pytest
from support.scenario import PLANT, STAYS
from support.world import until

from hermesd_tmp.events import LOGGED

CACHE = "/home/agent/.hermes/cache/terminal"
LEFTOVERS = "find /etc/systemd /usr /run/hermesd-tmp /run/user /home/agent/.config -name '*hermesd*' 2>/dev/null || :"


def link_wheel(box, venv):
    box.sh(f"ln -s {shlex.quote(f'{venv}/bin/hermesd-tmp')} /usr/local/bin/", "root")


@pytest.fixture(params=["user", "template"])
def unit(request, box):
    """The user unit from the wheel, or the template from the .deb."""
    if request.param == "user":
        box.sh(f"{shlex.quote(str(request.getfixturevalue('wheel_venv')))}/bin/hermesd-tmp install")
        link_wheel(box, request.getfixturevalue("wheel_venv"))
        name, flag, user, directory = "hermesd-tmp", "--user", "agent", "/home/agent/.config/systemd/user"
    else:
        box.sh(f"dpkg -i {request.getfixturevalue('deb')} && systemctl enable --now hermesd-tmp@agent", "root")
        name, flag, user, directory = "hermesd-tmp@agent", "--system", "root", "/usr/lib/systemd/system"

    def run(program, arguments):
        return box.sh(f"{program} {flag} {arguments} 2>&1", user).strip()

    return types.SimpleNamespace(
        name=name,
        directory=directory,
        is_template=user == "root",
        run=run,
        user=user,
        show=lambda field: run("systemctl", f"show --value -p {field} {name}"),
    )


@pytest.fixture
def box(box):
    # The box has an empty /var, and dpkg has to know that Python is there.
    known = "Package: python3\nStatus: install ok installed\nVersion: 3.11\nArchitecture: all\n"
    known += "Maintainer: -\nDescription: -\n"
    box.sh(f"mkdir -p /var/lib/dpkg/{{info,updates}}; printf '{known}' > /var/lib/dpkg/status", "root")
    return box


def answering_pid(box):
    return str(box.json("env -u XDG_RUNTIME_DIR hermesd-tmp status --json")["daemon"]["pid"])


def test_it_becomes_ready_is_activated_and_comes_back(box, unit):
    assert (unit.show("ActiveState"), unit.show("Type"), unit.show("UnitFileState")) == ("active", "notify", "enabled")
    assert "entries" in unit.show("StatusText")
    unit.run("systemctl", f"reload {unit.name}")

    unit.run("systemctl", f"stop {unit.name}.service")
    assert (unit.show("MainPID"), unit.show("Result")) == ("0", "success")
    drop_in = f"{unit.directory}/{unit.name}.service.d"
    box.sh(f"mkdir {drop_in}; printf '[Service]\\nWatchdogSec=2' > {drop_in}/quick.conf", unit.user)
    unit.run("systemctl", "daemon-reload")
    assert answering_pid(box) == unit.show("MainPID")

    for signal in ("KILL", "STOP"):
        before = unit.show("MainPID")
        box.sh(f"kill -{signal} {before}")
        until(lambda: unit.show("MainPID") not in ("0", before) and unit.show("ActiveState") == "active")  # noqa: B023
        assert answering_pid(box) == unit.show("MainPID")


def test_it_prunes_and_the_journal_has_the_fields(box, unit):
    box.sh("install -d -o agent /var/hermes-tmp", "root")
    config = "terminal: {temp_dir: /var/hermes-tmp}\nhermesd_tmp: {interval: 200ms}"
    box.sh(f"echo '{config}' > .hermes/config.yaml; CACHE={CACHE} CHOSEN=/var/hermes-tmp; {PLANT}")
    box.sh(f"cd {CACHE}; mkdir -p hermes_ro/d; touch -d '9 days ago' hermes_ro/d hermes_ro; chmod 2555 hermes_ro")
    until(lambda: sorted(box.sh(f"ls -I CACHEDIR.TAG {CACHE}").split()) == STAYS)
    (entry,) = box.journal(f"MESSAGE_ID={LOGGED['entry.removed'].message_id}", "ENTRY=hermes_bg_stale")
    assert (entry["REASON"], entry["PRIORITY"], entry["_TRANSPORT"]) == ("expired", "6", "journal")
    assert entry["MESSAGE"].startswith("Removed hermes_bg_stale (job, 12.0 KiB), idle for 73 hours")
    assert "Removed hermes_bg_stale" in box.sh("journalctl -t hermesd-tmp", "root")

    session = box.json("hermesd-tmp new --json")
    assert session["path"].startswith("/var/hermes-tmp/")
    box.sh(f"touch {session['path']}/file; test -e /var/hermes-tmp/nine-days; hermesd-tmp restore hermes_ro")
    box.sh(f"rm .hermes/config.yaml; chmod -R u+w {CACHE}; rm -r {CACHE}; touch $(hermesd-tmp new)/file")


def test_it_sees_other_processes_from_inside_the_sandbox(box, unit):
    box.sh(f"""
        mkdir -p {CACHE}; cd {CACHE}; mkdir cwd open exe tmpdir socket mount dead; cp /bin/sleep exe; touch open/file
        exec >/dev/null 2>&1
        (cd cwd; exec sleep 600) &
        sleep 600 < open/file &
        exe/sleep 600 &
        TMPDIR=$PWD/tmpdir sleep 600 &
        python3 -c "import socket, time; s = socket.socket(1); s.bind('socket/s'); time.sleep(600)" &
        sleep 600 & echo $! > hermes_bg_job.pid
        until [ -S socket/s ]; do sleep 0.01; done""")
    box.sh(f"mount --bind /home/other {CACHE}/mount", "root")
    assert answering_pid(box) == unit.show("MainPID")
    pruned = box.json("hermesd-tmp prune --json --older-than 0")
    assert [entry["name"] for entry in pruned["entries"]] == ["dead"]
    assert pruned["kept"] == {"in_use": 5, "running": 1, "mount": 1}
    for name in ("cwd", "open", "exe", "tmpdir"):
        evidence = box.json(f"hermesd-tmp explain --json {name}")["evidence"]
        assert evidence["how"] == name and "sleep" in evidence["command"]
    assert not box.json("hermesd-tmp status --json")["proc_hidden"]


# Run in the unit's sandbox. Where the call is let through, it is the kernel that objects, to the descriptor.
ASK_FOR_QUOTA = """
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall(443, -1, 0x580800, 0, 0)
by_descriptor = errno.errorcode[ctypes.get_errno()]
libc.quotactl(0x580800, b"/nonexistent", 0, 0)
open("/home/agent/answers", "w").write(f"{by_descriptor} {errno.errorcode[ctypes.get_errno()]}")
"""


def test_it_may_ask_for_its_quota(box, unit):
    box.sh(f"echo {shlex.quote(ASK_FOR_QUOTA)} > ask.py")
    drop_in, line = f"{unit.directory}/{unit.name}.service.d", "ExecStartPre=/usr/bin/python3 /home/agent/ask.py"
    box.sh(f"mkdir {drop_in}; printf '[Service]\\n{line}' > {drop_in}/ask.conf", unit.user)
    unit.run("systemctl", "daemon-reload")
    unit.run("systemctl", f"restart {unit.name}.service")
    assert box.sh("cat answers") in ("EBADF EPERM", "ENOSYS EPERM")  # the second, from a kernel without quotas
    assert answering_pid(box) == unit.show("MainPID")


def test_the_units_verify_and_are_sandboxed(unit):
    assert unit.run("systemd-analyze", f"verify --man=no {unit.name}.service {unit.name}.socket") == ""
    exposure = float(
        re.search(r"Overall exposure level.*: (\d+\.\d)", unit.run("systemd-analyze", f"security {unit.name}"))[1]
    )
    print("exposure", exposure)
    assert exposure <= (1.5 if unit.is_template else 6.0)


def test_install_doctor_new_uninstall(box, wheel_venv):
    command = f"HERMES_HOME='/home/agent/my $hermes 5%' {shlex.quote(f'{wheel_venv}/bin/hermesd-tmp')}"
    assert "linger" not in box.sh(f"{command} install")
    first = box.json(f"{command} status --json")["daemon"]["pid"]
    assert {finding["level"] for finding in box.json(f"{command} doctor --json")["findings"]} == {"ok", "note"}
    box.sh("rm /var/lib/systemd/linger/agent", "root")
    assert "loginctl enable-linger agent" in box.sh(f"{command} install")
    assert box.json(f"{command} status --json")["daemon"]["pid"] != first
    session = box.sh(f"{command} new").strip()
    for _ in range(2):
        box.sh(f"{command} uninstall")
    assert box.sh(LEFTOVERS, "root") == "" and "hermesd" not in box.sh("systemctl --user list-units --all")
    box.sh(f"test -d '{session}'")
    assert box.json(f"{command} status --json")["daemon"] is None


def test_the_deb_runs_explains_its_warnings_and_purges_cleanly(box, deb):
    box.sh(f"dpkg -i {deb} && systemctl enable --now hermesd-tmp@agent", "root")
    assert {finding["level"] for finding in box.json("hermesd-tmp doctor --json")["findings"]} == {"ok", "note"}
    assert "no user unit is needed" in box.sh("hermesd-tmp install")
    assert "--older-than" in box.sh("man hermesd-tmp")
    box.sh("echo 'hermesd_tmp: {max_age: 3}' > .hermes/config.yaml")
    assert box.journal("EVENT=config.bad")[0]["PRIORITY"] == "3"
    assert "last good settings" in box.sh("hermesd-tmp --version; journalctl -x EVENT=config.bad", "root")
    box.sh("dpkg --purge hermesd-tmp", "root")
    assert box.sh(LEFTOVERS, "root") == "" and box.sh("pgrep -f '[h]ermesd-tmp'", "root", code=1) == ""
    box.sh(f"test -d {CACHE}")
