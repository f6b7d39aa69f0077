"""Both shipped units, under a real systemd and journald."""

import itertools
import json
import re
import shlex
import types

import pytest
from support.scenario import PLANT, STAYS
from support.world import require_programs, until, usually

from hermesd_tmp.events import LOGGED

pytestmark = pytest.mark.xdist_group("built")  # one worker builds the wheel and the .deb

CACHE = "/home/agent/.hermes/cache/terminal"
LEFTOVERS = (
    "find /etc/systemd /usr /run/{hermesd-tmp,user,systemd/generator} /home/agent/{.config,.local,bin}"
    " -name '*hermesd*' 2>/dev/null || :"
)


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
    fields = "Status: install ok installed\nVersion: 99\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    known = "\n".join(f"Package: {name}\n{fields}" for name in ("python3", "python3-jeepney", "python3-yaml"))
    box.sh(f"mkdir -p /var/lib/dpkg/{{info,updates}}; printf '{known}' > /var/lib/dpkg/status", "root")
    return box


def answering_pid(box):
    return str(box.json("env -u XDG_RUNTIME_DIR hermesd-tmp status --json")["daemon"]["pid"])


def check_notify_command(box, user="agent"):
    """It opens a network socket, which the daemon's sandbox would refuse."""
    script = (
        "import os, socket, sys; socket.socket(); open(os.path.expanduser('~/notice'), 'x').write(sys.stdin.read())"
    )
    config = {"hermesd_tmp": {"notify": "off", "notify_command": ["/usr/bin/python3", "-c", script]}}
    box.sh(f"echo {shlex.quote(json.dumps(config))} > .hermes/config.yaml", user)
    said = box.sh("hermesd-tmp doctor --notify", user)
    assert "a test notice has gone to" in said
    assert json.loads(box.sh("test -O notice; cat notice", user)).keys() >= {"title", "message", "state", "host"}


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


def test_a_process_with_a_capability_loses_nothing(box, unit):
    box.sh(f"mkdir -p {CACHE}/work; echo mine > {CACHE}/work/notes")
    ids = "--reuid=agent --regid=agent --clear-groups --inh-caps=+wake_alarm --ambient-caps=+wake_alarm"
    pid = box.sh(f"cd {CACHE}/work; setpriv {ids} sleep 600 >/dev/null 2>&1 & echo $!", "root").strip()
    until(lambda: box.sh(f"cat /proc/{pid}/comm") == "sleep\n")
    (sight,) = [each for each in box.json("hermesd-tmp doctor --json || :")["findings"] if each["check"] == "/proc"]
    pruned = box.json("hermesd-tmp prune --json --older-than 0")
    if unit.is_template:
        assert pruned["kept"] == {"in_use": 1} and sight["level"] == "ok"
    else:
        assert f"process {pid} " in pruned["entries"][0]["spared"] and f"{pid} (sleep)" in sight["message"]
        box.sh("hermesd-tmp restore work")
    assert box.sh(f"cat {CACHE}/work/notes") == "mine\n"


def test_roots_instance_sees_roots_processes(box, deb):
    box.sh(f"dpkg -i {deb} && systemctl enable --now hermesd-tmp@root", "root")
    box.sh("mkdir -p ~/.hermes/cache/terminal/{work,dead}", "root")
    box.sh("cd ~/.hermes/cache/terminal/work; sleep 600 >/dev/null 2>&1 &", "root")
    assert json.loads(box.sh("hermesd-tmp status --json", "root"))["daemon"]
    pruned = json.loads(box.sh("hermesd-tmp prune --json --older-than 0", "root"))
    assert pruned["kept"] == {"in_use": 1} and [each["action"] for each in pruned["entries"]] == ["deleted"]


def test_it_reads_a_checkout_from_inside_the_sandbox(box, unit):
    commit = "git -c user.name=t -c user.email=t@example.invalid commit -qm x --allow-empty"
    box.sh(f"git init -q ~/origin; cd ~/origin; touch a; git add a; {commit}; mkdir -p {CACHE}; cd {CACHE}")
    box.sh(f"cd {CACHE}; git clone -q ~/origin clean; git clone -q ~/origin work; cd work; {commit}")
    spared = {each["name"]: each["spared"] for each in box.json("hermesd-tmp prune --json --older-than 0")["entries"]}
    assert spared["clean"] == "" and "commits that no remote has" in spared["work"]


@pytest.mark.parametrize(
    ("unit", "fate"),
    usually(
        [*itertools.product(["user", "template"], ["restarted", "upgraded", "stopped", "killed for good"])],
        ("user", "upgraded"),
        ("template", "killed for good"),
    ),
    indirect=["unit"],
)
def test_a_paused_job_outlasts_a_restart_but_not_the_unit(box, unit, fate):
    box.sh(f"mount -t tmpfs -o size=64m,uid=2001,mode=700 small {CACHE}", "root")
    loop = "import os, time\nwhile os.write(1, bytes(131072)): time.sleep(0.02)"
    pid = box.sh(f"TMPDIR={CACHE} setsid python3 -c '{loop}' > {CACHE}/data.bin 2>/dev/null & echo $!").strip()

    def is_stopped():
        return box.sh(f"ps -o state= -p {pid}", code=None).strip() == "T"

    box.journal(f"MESSAGE_ID={LOGGED['job.paused'].message_id}", f"PID={pid}")
    until(is_stopped)
    before = unit.show("MainPID")
    if fate in ("restarted", "upgraded"):
        box.sh(f"kill -KILL {before}") if fate == "restarted" else unit.run("systemctl", f"restart {unit.name}.service")
        until(lambda: box.sh("pgrep -f '^sleep 15'", code=None))  # the old sentinel
        until(lambda: not box.sh("pgrep -f '^[^ ]*python.* import rescue|^sleep 15'", code=None))
        until(lambda: unit.show("MainPID") not in ("0", before))
        assert int(pid) in [row["pid"] for row in box.json("hermesd-tmp status --json")["paused"]] and is_stopped()
        return
    if fate == "killed for good":
        drop_in = f"{unit.directory}/{unit.name}.service.d"
        box.sh(f"mkdir {drop_in}; printf '[Service]\\nRestart=no' > {drop_in}/once.conf", unit.user)
        unit.run("systemctl", "daemon-reload")
        box.sh(f"kill -KILL {before}")
    else:
        unit.run("systemctl", f"stop {unit.name}.service")
    until(lambda: not is_stopped())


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
    notify = unit.name.replace("tmp", "tmp-notify")
    names = [f"{name}.{kind}" for name in (unit.name, notify) for kind in ("service", "socket")]
    names += ["hermesd-tmp-wait@agent.service", "multi-user.target"] if unit.is_template else []
    assert "hermesd" not in unit.run("systemd-analyze", f"verify --man=no {' '.join(names)}")
    exposure = float(
        re.search(r"Overall exposure level.*: (\d+\.\d)", unit.run("systemd-analyze", f"security {unit.name}"))[1]
    )
    print("exposure", exposure)
    assert exposure <= (1.8 if unit.is_template else 6.1)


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
    box.sh("ls /usr/lib/hermesd-tmp/hermesd_tmp/__pycache__/client.*.pyc")
    before = answering_pid(box)
    box.sh(f"dpkg -i {deb}", "root")
    assert answering_pid(box) != before
    check_notify_command(box)
    box.sh("echo 'hermesd_tmp: {max_age: 3}' > .hermes/config.yaml")
    assert box.journal("EVENT=config.bad")[0]["PRIORITY"] == "3"
    assert "last good settings" in box.sh("hermesd-tmp --version; journalctl -x EVENT=config.bad", "root")
    box.sh("dpkg --purge hermesd-tmp", "root")
    assert box.sh(LEFTOVERS, "root") == "" and box.sh("pgrep -f '[h]ermesd-tmp'", "root", code=1) == ""
    box.sh(f"test -d {CACHE}")


NOTIFICATION_SERVER = """
import json
from jeepney import HeaderFields, MessageType, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

bus = open_dbus_connection("unix:path=/run/user/2001/bus")
bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
open("shown", "w").close()
while True:
    call = bus.receive()
    if call.header.message_type is not MessageType.method_call:
        continue
    if call.header.fields[HeaderFields.member] == "Notify":
        with open("shown", "a") as file:
            print(json.dumps(call.body), file=file)
        bus.send(new_method_return(call, "u", (1,)))
    else:
        bus.send(new_method_return(call, "as", (["body"],)))
"""


def test_a_notice_arrives_on_the_session_bus(box, unit, wheel_venv):
    assert "no desktop here" in box.sh("hermesd-tmp doctor --notify")
    python = shlex.quote(f"{wheel_venv}/bin/python")
    box.sh(f"{python} -c {shlex.quote(NOTIFICATION_SERVER)} >/dev/null 2>&1 &")
    until(lambda: "shown" in box.sh("ls"))
    assert "a test notice has gone to desktop" in box.sh("hermesd-tmp doctor --notify")
    program, _, _, title, body, *_ = box.json("cat shown")
    assert program == "hermesd-tmp" and title and body

    box.sh(": > shown; echo 'hermesd_tmp: {max_age: 3}' > .hermes/config.yaml")
    assert "max_age" in until(lambda: box.sh("cat shown"))
    assert box.journal("EVENT=notice.sent")[-1]["_PID"] == unit.show("MainPID")


def test_notify_command_gets_its_json_outside_the_sandbox(box, unit):
    check_notify_command(box)
    notify = unit.name.replace("tmp", "tmp-notify")
    until(lambda: unit.run("systemctl", f"show --value -p ActiveState {notify}.service") == "inactive")
    unit.run("systemctl", f"stop {unit.name}.socket")
    until(lambda: "hermesd" not in unit.run("systemctl", "list-units --type=service,socket"))


@pytest.mark.parametrize("first", usually(["socket", "foreground"], "foreground"))
def test_it_stands_by_for_a_foreground_daemon_and_then_takes_over(box, unit, first):
    unit.run("systemctl", f"stop {unit.name}.service" + f" {unit.name}.socket" * (first == "foreground"))
    pid = box.sh("hermesd-tmp serve >log 2>&1 & echo $!").strip()
    until(lambda: "serves" in box.sh("cat log"))
    unit.run("systemctl", f"start {unit.name}.service")
    standby = unit.show("MainPID")
    until(lambda: box.json("hermesd-tmp status --json")["daemon"])  # the socket unit may have taken its path
    for _ in range(8):
        assert str(box.json("hermesd-tmp status --json")["daemon"]["pid"]) == pid
    unit.run("systemctl", f"reload {unit.name}.service")
    assert unit.show("StatusText").startswith("Standing by")
    if not unit.is_template:
        assert "stop that daemon" in box.sh("hermesd-tmp install", code=1)
        standby = unit.show("MainPID")

    box.sh(f"kill {pid}")
    until(lambda: "entries" in unit.show("StatusText"))
    assert (answering_pid(box), unit.show("NRestarts")) == (standby, "0")
    assert "hermesd" not in unit.run("systemctl", "--failed")


def adding(user):
    return f"useradd -l -m --badname -u 2003 -d /home/third {shlex.quote(user)}"


def check_instance(box, user):
    until(lambda: box.sh(f"test -S /run/hermesd-tmp/{shlex.quote(user)}.sock && echo up || :", "root"))
    box.sh("systemctl daemon-reload; systemctl stop 'hermesd-tmp@*.service'", "root")
    pid = json.loads(box.sh("hermesd-tmp status --json", user))["daemon"]["pid"]
    assert box.sh(f"ps -o uid= {pid}").strip() == "2003"
    assert "no user unit is needed" in box.sh("hermesd-tmp install", user)
    check_notify_command(box, user)
    assert "hermesd" not in box.sh("systemctl --failed", "root")


@pytest.mark.parametrize(
    ("user", "spell"),
    usually(
        [
            ("anna-lena", "echo"),
            ("anna-lena", "systemd-escape"),
            ("DOM+anna-lena", "echo"),
            ("jürgen", "echo"),
            ("DOM\\jürgen", "echo"),
            ("DOM\\anna m@example.org", "systemd-escape"),
            ("александра.ли", "echo"),  # escaped, it is too long for a socket's path
        ],
        ("anna-lena", "echo"),
        ("DOM\\anna m@example.org", "systemd-escape"),
    ),
)
def test_the_template_serves_any_name(box, deb, user, spell):
    name = f'"hermesd-tmp@$({spell} {shlex.quote(user)}).service"'
    box.sh(f"dpkg -i {deb}; {adding(user)}; systemctl enable --now {name}", "root")
    check_instance(box, user)
    findings = json.loads(box.sh("hermesd-tmp uninstall --json", user))["findings"]
    (advice,) = (each["fix"] for each in findings if each["fix"].startswith("sudo "))
    box.sh(advice.removeprefix("sudo "), "root")
    until(lambda: box.sh("ls /run/hermesd-tmp; pgrep -u 2003 || :", "root") == "", 10)


def test_the_template_starts_after_the_directory_service(box, deb):
    directory = "[Unit]\nBefore=nss-user-lookup.target\nWants=nss-user-lookup.target\n[Service]\nType=oneshot\n"
    directory += f"ExecStart=/bin/sleep 2\nExecStart=/usr/sbin/{adding('late')}"
    box.sh(f"dpkg -i {deb}; echo {shlex.quote(directory)} > /etc/systemd/system/directory.service", "root")
    box.sh("systemctl enable hermesd-tmp@late; systemctl start directory multi-user.target sockets.target", "root")
    check_instance(box, "late")
    log = box.sh("journalctl -t systemd", "root")
    assert "ordering cycle" not in log and not re.search("hermesd.*Failed", log)


@pytest.mark.parametrize("user", usually(["late", "DOM+late"], "DOM+late"))
def test_the_template_waits_for_an_account_that_comes_later_still(box, deb, user):
    box.sh(f"dpkg -i {deb}; systemctl enable hermesd-tmp@{user}", "root")
    box.sh(f"systemctl start hermesd-tmp@{user}", "root", code=1)
    box.sh(f"sleep 4; {adding(user)}", "root")
    check_instance(box, user)


def test_install_puts_the_command_on_the_path_and_uninstall_takes_it_off(box, wheel_venv):
    def at_login(script, code=0):
        return box.sh(f"bash -lec {shlex.quote(script)}", code=code)

    require_programs("man", "fish")
    box.sh(f"{shlex.quote(str(wheel_venv))}/bin/hermesd-tmp install")
    assert at_login("command -v hermesd-tmp") == "/home/agent/.local/bin/hermesd-tmp\n"
    assert "is on your PATH" in at_login("hermesd-tmp install")
    assert "--older-than" in at_login("man hermesd-tmp")
    assert at_login("fish -c \"complete -C 'hermesd-tmp pru'\"").split()[0] == "prune"
    completion = ". .local/share/bash-completion/completions/hermesd-tmp; COMP_WORDS=(hermesd-tmp pru); COMP_CWORD=1"
    assert at_login(f"{completion}; _hermesd_tmp; echo $COMPREPLY") == "prune\n"
    box.sh("test -s .local/share/zsh/site-functions/_hermesd-tmp")
    at_login("hermesd-tmp uninstall")
    at_login("command -v hermesd-tmp", code=1)
    assert box.sh(LEFTOVERS, "root") == ""


@pytest.mark.parametrize("directory", ["it's", "back\\slash", 'a "b" $c %d;'])
def test_install_takes_an_executable_at_any_path(box, wheel_venv, directory):
    script, there = shlex.quote(f"{wheel_venv}/bin/hermesd-tmp"), shlex.quote(f"/home/agent/{directory}")
    box.sh(f"mkdir {there}; cp {script} {there}; {there}/hermesd-tmp install")
    pid = box.sh("systemctl --user show --value -p MainPID hermesd-tmp").strip()
    assert f"/home/agent/{directory}/hermesd-tmp\0serve" in box.sh(f"cat /proc/{pid}/cmdline")
    link_wheel(box, wheel_venv)
    check_notify_command(box)


@pytest.mark.parametrize("whose", ["shell", "manager"])
def test_the_units_go_where_the_manager_looks(box, wheel_venv, whose):
    config, command = "/home/agent/my $config é", "hermesd-tmp"
    link_wheel(box, wheel_venv)
    if whose == "shell":
        command = f"XDG_CONFIG_HOME='{config}' {command}"
    else:
        drop_in, text = "/etc/systemd/system/user@.service.d", f'[Service]\nEnvironment="XDG_CONFIG_HOME={config}"'
        box.sh(f"mkdir {drop_in}; echo '{text}' > {drop_in}/config.conf", "root")
        box.sh("systemctl daemon-reload; systemctl restart user@2001", "root")
    box.sh(f"{command} install")
    expected = "/home/agent/.config" if whose == "shell" else config
    assert box.sh("find ~ -type f -name hermesd-tmp.service") == f"{expected}/systemd/user/hermesd-tmp.service\n"
    box.sh(f"{command} uninstall")
    assert box.sh("find ~ -name 'hermesd-tmp*.s*'") == ""


def test_cache_dir_works_on_any_disk_even_one_mounted_later(box, unit):
    before = [f"{top}/before" for top in ("/mnt", "/srv", "/var/x", "/media", "/opt", "/data")]
    later = [path.replace("before", "later") for path in before]
    box.sh(f"install -d -o agent {' '.join(before + later)}", "root")
    unit.run("systemctl", f"restart {unit.name}.service")
    pid = answering_pid(box)
    box.sh(f"for path in {' '.join(later)}; do mount -t tmpfs -o uid=2001,mode=755 disk $path; done", "root")
    for disk in before + later:
        box.sh(f"echo 'hermesd_tmp: {{cache_dir: {disk}/hermes}}' > .hermes/config.yaml")
        session = box.json("hermesd-tmp new --json")["path"]
        assert session.startswith(f"{disk}/hermes/")
        box.sh(f"touch {session}/file; hermesd-tmp release --delete {session}; test ! -e {session}")
        # Expiring is a rename into the trash there, and restoring is one back.
        box.sh(f"echo 'hermesd_tmp: {{cache_dir: {disk}/hermes, interval: 200ms}}' > .hermes/config.yaml")
        old = f"{disk}/hermes/hermes_old{(before + later).index(disk)}"
        box.sh(f"touch -d '9 days ago' {old}")
        until(lambda: box.sh(f"test -e {old} || echo gone"))  # noqa: B023
        box.sh(f"hermesd-tmp restore {old.rpartition('/')[2]}; test -e {old}")
    assert answering_pid(box) == pid
