"""The tools that have a command to clean their own cache, and what their owners advise for things that have none."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hermesd_tmp.cache.home import Home
from hermesd_tmp.settings.homes import profile_name


class Tool(NamedTuple):
    name: str
    command: str  # without a shell; {path} is the cache, and {profile} its Hermes profile
    path: str  # {cache} is $XDG_CACHE_HOME, {user} is $HOME, and {home} a Hermes home or profile
    variable: str  # that names another
    sign: str  # a child that shows the folder to be this tool's
    parts: Sequence[str]  # the children that the command deletes, if not all
    loses: str


_AGAIN = "{0}'s cache (it downloads again what it needs)"
_UV = "uv's cache (it downloads again what it needs, but a venv made with --link-mode symlink breaks)"
_PIP = ("http", "http-v2", "wheels")
_NPM = "npm cache clean --force --cache {path}"
_CLEAR = "hermes --profile {profile} checkpoints clear --force"
TOOLS = (
    Tool("uv", "uv cache clean --cache-dir {path}", "{cache}/uv", "UV_CACHE_DIR", "CACHEDIR.TAG", (), _UV),
    Tool("pip", "pip cache purge --cache-dir {path}", "{cache}/pip", "PIP_CACHE_DIR", "", _PIP, _AGAIN.format("pip")),
    Tool("npm", _NPM, "{user}/.npm", "npm_config_cache", "", ["_cacache"], _AGAIN.format("npm")),
    Tool("checkpoints", _CLEAR, "{home}/checkpoints", "", "", (), "all the checkpoints for /rollback"),
)
_REMEDIES = {
    "state.db": "hermes sessions prune, and then hermes sessions optimize",
    "state.db-wal": "hermes sessions optimize",
    "sessions": "hermes sessions prune",
    ".git": "git gc, in that checkout",
}


class ToolCache(NamedTuple):
    tool: Tool
    path: str
    home: Home

    @property
    def command(self) -> list[str]:
        return [word.format(path=self.path, profile=profile_name(self.home.path)) for word in self.tool.command.split()]


def user_home(env: Mapping[str, str]) -> str:
    return env["HOME"] if os.path.isabs(env.get("HOME", "")) else os.path.expanduser("~")


def caches(homes: Sequence[Home], env: Mapping[str, str]) -> list[ToolCache]:
    """They need not exist. Hermes can give the commands of a home a $HOME of their own, inside it."""
    user, found = user_home(env), dict[str, ToolCache]()
    for home in homes:
        own = f"{home.path}/home"
        for tool in TOOLS:
            paths = [
                env.get(tool.variable) or env.get(tool.variable.upper(), ""),
                tool.path.format(user=user, cache=env.get("XDG_CACHE_HOME") or f"{user}/.cache", home=home.path),
                tool.path.format(user=own, cache=f"{own}/.cache", home=home.path),
            ]
            for path in filter(None, map(home.reach.resolve, filter(os.path.isabs, paths))):
                found.setdefault(path, ToolCache(tool, path, home))
    return list(found.values())


def remedy_for(path: str, homes: Sequence[Home]) -> str | None:
    """Its owner's own, for something that is never offered."""
    if "/.git/" in f"{path}/":
        return _REMEDIES[".git"]
    directory, name = os.path.split(path)
    return _REMEDIES.get(name) if any(home.real_path == directory for home in homes) else None
