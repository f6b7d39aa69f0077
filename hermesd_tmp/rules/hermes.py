"""Telling Hermes from what it runs."""

from collections.abc import Sequence

_HERMES_PROGRAMS = ("hermes", "hermes-agent", "hermes-acp", "hermes-gateway")
_HERMES_MODULES = ("hermes_cli", "gateway", "tui_gateway", "acp_adapter", "run_agent")


def is_hermes(argv: Sequence[str]) -> bool:
    """By how it was started. One that has loaded the plugin is also known by that."""
    words = [word for word in argv[:4] if word == "-m" or not word.startswith("-")]
    if len(words) > 2 and words[1] == "-m":
        return words[2].partition(".")[0] in _HERMES_MODULES
    is_python = bool(words) and words[0].rpartition("/")[2].startswith("python")
    program = "".join(words[is_python : is_python + 1])
    is_script = program.endswith(("hermes_cli/main.py", "gateway/run.py", "/run_agent.py"))
    return is_script or program.rpartition("/")[2].partition(" ")[0] in _HERMES_PROGRAMS
