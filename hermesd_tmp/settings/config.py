"""Our keys in Hermes's config.yaml: `terminal.temp_dir` and the section `hermesd_tmp`.

They are read as Hermes reads its own: the last of two equal keys counts, the managed scope overrides the user key
by key, and `${VAR}` is expanded. A flaw is fatal only if it could change what is removed. Any other is a warning.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hermesd_tmp.errors import Error, refusal
from hermesd_tmp.names import AREAS
from hermesd_tmp.quantities import OFF, is_infinity, parse_duration, parse_size
from hermesd_tmp.settings import channels, retain, shared_folders
from hermesd_tmp.settings.document import Entry, Flaw, Node, parse
from hermesd_tmp.settings.envfile import expand
from hermesd_tmp.settings.homes import configured_home
from hermesd_tmp.settings.mentions import NOTHING, TEMP_DIR, UNKNOWN, Mention, full_name, mentions
from hermesd_tmp.settings.values import MinFree, Settings, gentler
from hermesd_tmp.text import quoted

_LOOKS_LIKE_TEMP_DIR = re.compile(r"""temp_dir["']?\s*:\s*["']?([/~$][^"'#,}\n]*)""")
_MOST_WARNINGS = 20
_GLOB = f"{shared_folders.KEY}."


class Config(NamedTuple):
    temp_dir: str
    written: dict[str, str]  # the keys under hermesd_tmp that are set, as text that `settings_from` accepts
    flaw: Flaw | None  # the first that could change what is removed
    warnings: tuple[Flaw, ...]
    unused: tuple[str, ...]  # what is written as a temp_dir and does not count
    managed: frozenset[str]  # the keys that the managed scope sets


def _max_age(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise refusal(text, "would delete everything", "to do that once, run hermesd-tmp prune --older-than 0")
    return seconds


def _interval(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.1:
        raise refusal(text, "is too short", "write 100ms or more")
    return seconds


def _one_of(words: tuple[str, ...], cause: str, off: str = "") -> Callable[[str], str]:
    """`off` is the word that off stands for, if any."""

    def parse(text: str) -> str:
        word = off if text.lower() in OFF else text.lower()
        if word not in words:
            raise refusal(text, cause, f"write {' or '.join(words)}")
        return word

    return parse


def _reserve(text: str) -> int | None:
    if text.lower() in ("auto", "on", "yes", "true"):
        return None
    return 0 if text.lower() in OFF else _size(text)


def _foreground_wait(text: str) -> float:
    if text.isdecimal() and float(text):
        raise refusal(text, "has no unit", f"write {text}s")
    return math.inf if text.lower() in OFF else parse_duration(text)


def _size(text: str) -> int:
    size = parse_size(text)
    if 0 < size < 4096 and text[-1].isdigit():
        raise refusal(text, "has no unit", f"write {text}MiB or {text}GiB")
    return size


def _limit(text: str) -> float:
    if text.lower() in OFF or is_infinity(text):
        return math.inf
    if not (size := _size(text)):
        raise refusal(text, "could mean no limit or nothing at all", "write off, or a size")
    return size


def _min_free(text: str) -> MinFree:
    if is_infinity(text):
        raise refusal(text, "can never be free", "write a size, a share like 5%, or off")
    if percent := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*%", text):
        if float(percent[1]) >= 100:
            raise refusal(text, "can never be free", "write a share like 5%")
        return MinFree(math.inf, float(percent[1]) / 100)
    size = 0 if text.lower() in OFF else _size(text)
    return MinFree(size, 1.0 if size else 0.0)


def _manage(text: str) -> tuple[str, ...]:
    # `config set` writes a string, so "[terminal, scratch]" is a list too.
    words = re.findall(r"""[^][,\s'"]+""", text)
    for word in words:
        if word.lower() not in AREAS:
            raise refusal(word, "cannot be managed", "write [terminal] or [terminal, scratch]")
    return tuple(area for area in AREAS if area in map(str.lower, words))


def _cache_dir(text: str) -> str:
    if text.lower() in OFF:
        return ""
    if not text.isprintable() or not os.path.isabs(path := os.path.expanduser(text)):
        raise refusal(text, "is not an absolute path", "write one like /mnt/ssd/hermes")
    return os.path.normpath(path)


# Without them no more goes, so a flaw in one pauses nothing.
HARMLESS = ("cache_dir", "reserve", "foreground_wait", retain.KEY, *channels.KEYS)
_MAPPINGS = {
    shared_folders.KEY: ("a name with a depth", shared_folders.EXAMPLE),
    retain.KEY: ("a path with an age", retain.EXAMPLE),
}
KEYS: dict[str, Callable[[str], Any]] = {
    "cache_dir": _cache_dir,
    "max_age": _max_age,
    "interval": _interval,
    "age_by": _one_of(("auto", "mtime"), "is not a way to tell age"),
    "undo": lambda text: 0.0 if text.lower() in OFF else parse_duration(text),
    "min_free": _min_free,
    "min_idle": parse_duration,
    "max_size": _limit,
    "log_tail": _limit,
    "manage": _manage,
    "leaks": _one_of(("evict", "warn"), "is not something that it can do", off="warn"),
    "runaway": _one_of(("pause", "warn"), "is not something that it can do", off="warn"),
    "mode": _one_of(("act", "watch"), "is not a mode"),
    "reserve": _reserve,
    "foreground_wait": _foreground_wait,
    shared_folders.KEY: shared_folders.parse,
    retain.KEY: retain.parse,
    "notify": channels.parse_notify,
    "notify_command": channels.parse_command,
}


def settings_from(temp_dir: str, written: dict[str, str]) -> Settings:
    if "min_idle" in written:  # whoever has set it relies on nothing younger going
        written = {"leaks": "warn"} | written
    texts = {key: text for key, text in written.items() if not key.startswith(_GLOB)}
    if globs := [shared_folders.spell(key.removeprefix(_GLOB), written[key]) for key in written.keys() - texts.keys()]:
        texts[shared_folders.KEY] = ", ".join(globs)
    return Settings(temp_dir=temp_dir, **{key: KEYS[key](text) for key, text in texts.items()})


def _glob_by_glob(written: dict[str, str]) -> dict[str, str]:
    """Each shared folder as a key of its own, so that a file which has lost one line is seen to have lost a key."""
    depths = shared_folders.depths(written.get(shared_folders.KEY, ""))
    others = {key: text for key, text in written.items() if key != shared_folders.KEY}
    return others | {_GLOB + glob: str(depth) for glob, depth in depths.items()}


def read_config(data: bytes, managed: bytes = b"", env: Mapping[str, str] | None = None, home: str = "") -> Config:
    """A flaw elsewhere still leaves `temp_dir`, so that paths go where the user said."""
    reading = _Reading(env or {}, home or configured_home())
    for content, is_managed in ((data, False), (managed, True)):
        reading.collect(content, is_managed)
    return reading.result()


class _Reading:
    def __init__(self, env: Mapping[str, str], home: str) -> None:
        self._env, self._home = env, home
        self._counting: dict[str, tuple[Mention, bool]] = {}  # with whether it is in the managed scope
        self._ignored: list[tuple[Mention, Flaw]] = []
        self._temp_dir = ""
        self._written: dict[str, str] = {}
        self._fatal: list[Flaw] = []
        self._warnings: list[Flaw] = []
        self._unused: list[str] = []

    def collect(self, data: bytes, is_managed: bool) -> None:
        try:
            found = list(mentions(parse(data), KEYS))
        except Flaw as flaw:
            self._fatal.append(flaw.placed(is_managed))
            # It may point into the cache of another profile, where removal goes on.
            self._unused += (path.strip() for path in _LOOKS_LIKE_TEMP_DIR.findall(data.decode(errors="replace")))
            return
        for mention in found:
            if mention.ignored:
                self._ignored.append((mention, mention.ignored.placed(is_managed)))
                continue
            if mention.key in self._counting:
                own = self._counting[mention.key][0]
                if own.node.texts() not in ([], mention.node.texts()):
                    cause = f"{full_name(own.key)} is overridden by line {mention.line} of the managed config.yaml"
                    hint = "remove it, or ask your administrator to change that line"
                    self._ignored.append((own._replace(is_hidden=True), Flaw(own.line, cause, hint)))
            self._counting[mention.key] = mention, is_managed

    def result(self) -> Config:
        for mention, is_managed in self._counting.values():
            try:
                if mention.key == TEMP_DIR:
                    self._temp_dir = _temp_dir(mention)
                elif (text := self._value(mention)) is not None:
                    self._written[mention.key] = text
            except Flaw as flaw:
                self._ignored.append((mention, flaw.placed(is_managed)))
        settings = settings_from("", self._written)
        for mention, why in self._ignored:
            self._weigh(mention, why, settings)
        warnings = tuple({(each.is_managed, each.line, each.cause): each for each in self._warnings}.values())
        unused = tuple(path for path in dict.fromkeys(self._unused) if path != self._temp_dir)
        managed = frozenset(key for key, (_, is_managed) in self._counting.items() if is_managed)
        fatal = next(iter(self._fatal), None)
        return Config(self._temp_dir, _glob_by_glob(self._written), fatal, warnings[:_MOST_WARNINGS], unused, managed)

    def _weigh(self, mention: Mention, flaw: Flaw, settings: Settings) -> None:
        """File the flaw of a setting that does not count as fatal, or as a warning."""
        key = mention.key
        if key == TEMP_DIR:
            self._unused += _paths(mention.node)  # they are kept as the user's, so nothing goes for this flaw
        if key == retain.KEY and key not in self._written:
            self._warnings.append(flaw.adding("no retain rule applies"))
        elif key in (TEMP_DIR, NOTHING, *HARMLESS) or not self._could_keep_more(mention, settings):
            self._warnings.append(flaw)
        elif mention.is_hidden and key in self._written:
            hidden, counting = quoted(", ".join(mention.node.texts())), quoted(self._written[key])
            self._warnings.insert(0, flaw.adding(f"{counting} applies instead of {hidden}, so more may be removed"))
        else:
            self._fatal.append(flaw.adding("the default could remove more") if mention.is_hidden else flaw)

    def _could_keep_more(self, mention: Mention, settings: Settings) -> bool:
        if mention.key == UNKNOWN:
            return True
        try:
            text = self._value(mention)
        except Flaw:
            # An interval says when, not what, unless it is an attempt at "never": a word, zero or less.
            guess = expand(mention.node.text, self._env)[0]
            return not (mention.key == "interval" and re.match(r"[0-9.,]*[1-9]", guess))
        if text is None:
            return False
        return gentler(settings, replace(settings, **{mention.key: KEYS[mention.key](text)})) != settings

    def _value(self, mention: Mention) -> str | None:
        """The text of a key in our section, expanded and checked. None if it has no value."""
        key, node, where = mention.key, mention.node, full_name(mention.key)
        is_list = node.kind == "list" and all(child.kind == "text" for child in node.children)
        if key == "manage" and is_list:
            written = ", ".join(node.texts())
        elif key in channels.KEYS and is_list:
            written = json.dumps(node.texts(), ensure_ascii=False)
        elif key in _MAPPINGS and node.kind == "mapping":
            written = ", ".join(self._item(key, entry) for entry in node.entries())
        elif node.kind not in ("null", "text"):
            hint = _MAPPINGS[key][1] if key in _MAPPINGS else "write a single value"
            hint = "write a list of words, with no space after a colon" if key in channels.KEYS else hint
            raise Flaw(mention.line, f"{where} is a {node.kind}", hint)
        elif not (written := node.text.strip()):
            return None
        text, unset = expand(written, self._env)
        if unset is not None:
            # A service does not have the shell's variables. Hermes, too, takes all of ${A:-b} for the name.
            hint = "write ${NAME} without a default" if ":-" in unset else "set it in .env, or write the value out"
            raise Flaw(mention.line, f"{where}: the variable {quoted(unset)} is not set", hint)
        try:
            value = KEYS[key](text.strip())
            retain.check(value if key == retain.KEY else (), self._home)
        except Error as error:
            origin = f" (from {quoted(written)})" if text != written else ""
            raise Flaw(mention.line, f"{where}{origin}: {error.message}", error.hint) from None
        return text.strip()

    def _item(self, key: str, entry: Entry) -> str:
        """One item of a mapping as text, checked alone so that a flaw has its line."""
        (glob, value, _), (form, example) = entry, _MAPPINGS[key]
        if glob.kind != "text" or value.kind != "text" or "," in value.text:
            raise Flaw(glob.line, f"{full_name(key)}: {quoted(glob.text)} is not {form}", example)
        item = shared_folders.spell(glob.text, value.text)
        self._value(Mention(key, glob.line, Node("text", glob.line, item)))
        return item


def _temp_dir(mention: Mention) -> str:
    """As written: it is expanded later, in each caller's environment."""
    line, node = mention.line, mention.node
    if node.kind not in ("null", "text"):
        raise Flaw(line, f"terminal.temp_dir is a {node.kind}", "write one path")
    if node.text.lower() in ("true", "yes", "on") or node.text.isdigit():
        raise Flaw(line, f"terminal.temp_dir: {quoted(node.text)} is not a path", "write one like /var/hermes-tmp")
    return "" if node.text.lower() in OFF else node.text.strip()


def _paths(node: Node) -> list[str]:
    """Whatever could be a path in a botched temp_dir, such as a list, or `temp_dir:/path` without its space."""
    texts = [re.sub(r"(?i)^[^/~$]*?te?mp[-_]?dir\s*[:=]", "", text).strip(" \"'") for text in node.texts()]
    return [text for text in texts if text.startswith(("/", "~", "$"))]
