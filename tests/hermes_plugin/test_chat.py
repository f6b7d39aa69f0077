"""`/tempfiles`, notices in the home channel, and the ways of later Hermes."""

import json

import pytest
import yaml
from support.container import as_a_command
from support.homes import pile
from support.notices import Pager
from support.plugin import load_plugin
from support.world import MIB, until

from hermesd_tmp.text import CHAT_COMMANDS


@pytest.fixture
def say(world):
    world.run(as_a_command(world), "install", "--hermes")
    world.serve()
    ask = load_plugin(world, installed=True)
    return lambda text: ask(f"hermes.slash({text!r})")


def test_every_command_works_and_fits_a_phone(world, say):
    for number in range(60):
        world.write(f"hermes_{number}", bytes(4096), hours=100)
    world.write("my notes", bytes(MIB)), world.write("`@everyone\n")
    world.next_sweep()
    answers = {name: say(name) for name in CHAT_COMMANDS if name not in ("prune", "config")}
    for name, answer in answers.items():
        assert len(answer) < 2000 and answer.count("`") == 6 and "@everyone" not in answer, name
    assert "my notes" in answers["ls"] and "expired" in answers["history"] and "removed" in say("explain hermes_7")
    for name in ("ls", "history", "trend", "help"):
        assert not [line for line in answers[name].split("\n") if len(line) > 40 and "everyone" not in line]
    assert "Restored" in say("restore hermes_7") and "Pinned" in say("Pin \u201cmy notes\u201d \u2014for 2d")
    assert "it is pinned" in say("rm 'my notes'").replace("\n", " ") and "my notes" in world.names()
    say("unpin 'my notes'; /tempfiles rm 'my notes' '\\x60\\x40everyone\\x0a'")
    assert world.names() == ["hermes_7"]
    assert "lines left out" in say("history --limit 100")


def test_a_table_fits_even_if_some_of_its_columns_are_empty(world, say):
    for name in ("hermes_an_empty_file", "hermes_another_empty_file"):
        world.write(name, b"")
    say("rm hermes_an_empty_file")
    assert "hermes_an_empty_file" in say("history") and "hermes_another_empty_file" in say("ls")


@pytest.mark.parametrize("text", ["run -- touch x", "serve", "ls; uninstall", "rm 'x"])
def test_nothing_else_can_be_run(world, say, text):
    assert say(text).startswith(("There is no command", "A quote is not closed")) and not list(world.top.rglob("x"))


def test_no_argument_of_a_process_reaches_the_chat(world, say):
    world.spawn("sh", "-c", "sleep 600; : --token=hunter2", cwd=world.mkdir("held"))
    for text in ("explain held", "rm held", "explain held --json"):
        assert "pid" in (said := say(text)) and "hunter2" not in said
    assert "only be read or set in a shell" in say("config set notify_command sh")


def test_a_pile_is_cleaned_and_kept_down_as_a_phone_types_it(world, say):
    world.user = world.top
    members = pile(world, ".hermes/it's dumps/{}.bin")
    listed = say("clean").split("\n")
    rule = next(line for line in listed if "config set" in line and "dumps" in line)
    offer = next(line.split()[0] for line in listed[listed.index(rule) :: -1] if line.startswith("pile-"))
    assert "Freed" in say(f"Clean {offer.capitalize()}.") and "dumps" in say(rule)
    world.advance(30 * 24)
    assert world.json("prune")["removed"] == 2 and not members[-1].exists()


def test_one_chat_under_two_names_gets_one_notice_and_a_mistyped_one_is_named(world):
    hermes = Pager(world, "hermes")
    world.write(world.home / ".env", "SLACK_HOME_CHANNEL=1")
    world.configure(notify="[hermes, 'hermes:slack']")
    world.cli("doctor", "--notify", code=None)
    assert len(hermes.calls()) == 1
    world.configure(notify="hermes:slakc")
    assert "no home channel on slakc" in world.cli("doctor", code=1).stdout


def test_it_works_without_the_daemon(world, say):
    world.write("old", bytes(MIB))
    world.stop()
    assert "1.0 MiB in 1 entry" in say("") and "Removed 1 entry" in say("rm old")


@pytest.mark.parametrize(
    ("file", "text", "target"),
    [
        (".env", "EMAIL_HOME_ADDRESS=a@b\nSLACK_HOME_CHANNEL=\nMATRIX_HOME_ROOM='!a'\n", "matrix"),
        ("config.yaml", "TELEGRAM_HOME_CHANNEL: 123\n", "telegram"),
        ("config.yaml", "platforms: {discord: {home_channel: {chat_id: '1'}}}\n", "discord"),
    ],
)
def test_at_the_defaults_a_notice_reaches_the_home_channel_with_a_slash_command(small_disk, file, text, target):
    world, hermes = small_disk, Pager(small_disk, "hermes")
    world.write(world.home / file, text)
    said = world.run(as_a_command(world), "install", "--hermes").stdout
    assert f"home channel on {target}" in said and "config set notify off" in said
    world.serve()
    assert f"notices go to Hermes's home channel on {target};" in world.cli("doctor", code=None).stdout
    world.write("it's big", bytes(118 * MIB))
    ((arguments, message),) = until(hermes.calls)
    command = message.strip("`\n").rpartition("\n")[2]
    assert arguments[-2:] == ["--to", target] and command.startswith("/tempfiles rm ")
    world.fill_to(0)
    load_plugin(world, installed=True)(f"hermes.slash({command.removeprefix('/tempfiles ')!r})")
    assert world.names() == []


def test_doctor_says_when_nobody_would_be_told(world):
    world.serve()
    assert "nobody would be told" in world.cli("doctor", code=None).stdout
    assert "/sethome" in world.run(as_a_command(world), "install", "--hermes").stdout
    assert "Hermes has no home channel" in world.cli("doctor", code=None).stdout


def test_without_the_plugin_a_notice_says_that_its_names_are_data(world):
    hermes = Pager(world, "hermes")
    world.configure(notify="hermes:telegram")
    world.cli("doctor", "--notify", code=None)
    assert "quoted data" in hermes.calls()[0][1].partition("```")[0]


@pytest.mark.parametrize("is_cured_meanwhile", [False, True])
def test_a_restart_during_a_low_spell_repeats_nothing(small_disk, is_cured_meanwhile):
    world, pager = small_disk, Pager(small_disk)
    world.configure(notify_command=pager.path, reserve="off")
    world.fill_to(5 * MIB)
    world.serve()
    world.logged("Sent to command")
    world.client.prune()  # which writes the ledger
    world.end(world.daemon)
    if not is_cured_meanwhile:
        client = world.serve()
        began = world.now()
        until(lambda: client.status({})["alerts"] and world.now() > began + 4)  # it would have been sent by now
    (world.home / "download").unlink()
    if is_cured_meanwhile:
        world.serve()
    pager.wait("ok")
    assert pager.states() == ["low", "ok"]
    assert all(each["end"] for each in world.client.history()["incidents"])


def test_a_hidden_turn_takes_no_note(small_disk):
    small_disk.fill_to(5 * MIB)
    client, ask = small_disk.serve(), load_plugin(small_disk)
    until(lambda: client.status({})["alerts"])
    assert ask("hermes.pre_llm_call(session_id='chat', parent_session_id='chat')") is None
    assert "nearly full" in ask("notes()")


LATER = """
def later(command, **more):
    def on_a_thread(hook, **arguments):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            return pool.submit(hook, **call, **arguments).result()
    call = {"tool_name": "terminal", "args": {"command": command}, "session_id": "chat", "tool_call_id": "7"}
    on_a_thread(hermes.pre_tool_call)
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, start_new_session=True)
    result = json.dumps({"output": done.stderr})
    told = on_a_thread(hermes.transform_tool_result, result=result)
    on_a_thread(hermes.post_tool_call, result=result)
    return told
import concurrent.futures
"""


def test_a_failed_write_is_explained_when_hooks_come_on_new_threads_and_in_another_order(world):
    world.small_disk("tmpfs", other := world.top / "other")
    world.serve()
    told = load_plugin(world, before=LATER)(f"later('cat /dev/zero > {other}/export.bin')")
    assert '"export.bin"' in json.loads(told)["output"] and "just written" in told


def test_a_job_that_writes_to_scratch_is_a_job(tight_and_large):
    world = tight_and_large
    ask, scratch = load_plugin(world), world.mkdir(world.home / "cache/scratch")
    pid = ask(f"background('while head -c 256K /dev/zero; do sleep 0.005; done > {scratch}/data')")
    assert f"{scratch}/data" in world.logged("is paused")
    assert pid in world.json("stop")["stopped"][0]["pids"]


def test_the_manifest_has_what_the_plugin_registers_and_doctor_knows_of_isolation(world):
    world.write(world.home / "config.yaml", "plugins: {isolation: host}\n")
    world.run(as_a_command(world), "install", "--hermes")
    manifest = yaml.safe_load((world.home / "plugins/hermesd-tmp/plugin.yaml").read_text())
    hooks = load_plugin(world)("[name for name in vars(hermes) if name.startswith(('pre_', 'post_', 'transform_'))]")
    assert (manifest["provides_hooks"], manifest["provides_tools"]) == (hooks, ["temp_files"])
    assert "cannot change Hermes's environment" in world.cli("doctor", code=None).stdout
