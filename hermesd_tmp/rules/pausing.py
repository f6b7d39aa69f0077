"""When a runaway writer is paused, and who never is."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from hermesd_tmp.rules.space import Amount, Space

_REACTION = 0.15  # seconds from one look at the disk to a stop
_HERMES_PROGRAMS = ("hermes", "hermes-agent", "hermes-acp", "hermes-gateway")
_HERMES_MODULES = ("hermes_cli", "gateway", "tui_gateway", "acp_adapter", "run_agent")
_File = TypeVar("_File")


def is_critical(space: Space, mark: Amount, rate: float) -> bool:
    """Under a quarter of the mark; or under the mark, and full before the next look."""
    return space.free < mark.bytes / 4 or space.free < min(mark.bytes, rate * _REACTION)


def runaways(growth: Mapping[_File, int], fall: int, mark: Amount) -> list[_File]:
    """The fewest files whose growth is most of the fall. None of them is a bystander."""
    found, explained = [], 0
    for file in sorted(growth, key=growth.__getitem__, reverse=True) if fall >= mark.bytes / 32 else ():
        if growth[file] < fall / 10:
            break
        found.append(file)
        if (explained := explained + growth[file]) > fall / 2:
            return found
    return []


def could_be_behind(counts: Sequence[int], amount: int, fall: int) -> bool:
    """Whether a process's count of bytes written fits a fall. One jump is only a child that has finished."""
    return len(set(counts)) > 2 and 0 < amount <= 3 * fall


def is_hermes(argv: Sequence[str]) -> bool:
    """By how it was started. One that has loaded the plugin is also known by that."""
    words = [word for word in argv[:4] if word == "-m" or not word.startswith("-")]
    if len(words) > 2 and words[1] == "-m":
        return words[2].partition(".")[0] in _HERMES_MODULES
    is_python = bool(words) and words[0].rpartition("/")[2].startswith("python")
    program = "".join(words[is_python : is_python + 1])
    is_script = program.endswith(("hermes_cli/main.py", "gateway/run.py", "/run_agent.py"))
    return is_script or program.rpartition("/")[2].partition(" ")[0] in _HERMES_PROGRAMS
