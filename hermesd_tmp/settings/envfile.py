"""Hermes's variables: its `.env`, parsed by python-dotenv as Hermes parses it, and `${VAR}` in config.yaml.

Both are expanded in the caller's environment.
"""

import io
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from hermesd_tmp.settings.document import decode

TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP")
VARIABLES = ("TERMINAL_TEMP_DIR", *TEMP_VARIABLES)
_REFERENCE = re.compile(r"\$\{(?:env:)?([^}]*)\}")


class EnvFile(NamedTuple):
    bindings: tuple[tuple[str, str], ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()  # message and fix
    managed: frozenset[str] = frozenset()  # the names that the managed scope sets

    def under(self, managed: "EnvFile") -> "EnvFile":
        """Hermes loads the managed scope's file after the user's, so it wins and can refer to the user's values."""
        names = frozenset(key for key, _ in managed.bindings)
        return EnvFile(self.bindings + managed.bindings, self.warnings + managed.warnings, names)

    def overridden(self) -> list[tuple[str, str]]:
        """The locations that a later line replaces."""
        last = dict(self.bindings)
        return [(key, value) for key, value in self.bindings if key in VARIABLES and value != last[key]]

    def values(self, env: Mapping[str, str]) -> dict[str, str]:
        """What the file sets. An empty value is unset."""
        found: dict[str, str] = {}
        for key, value in self.bindings:
            if "${" in value:
                scope = {**env, **found}
                # A reference that dotenv cannot resolve becomes "", and "${TYPO}/tmp" would pass for /tmp.
                # Left standing, it is reported when the path is expanded.
                unknown = {
                    name: f"${{{name}}}"
                    for part in value.split("${")[1:]
                    if (name := part.partition("}")[0]) not in scope
                }
                value = "".join(atom.resolve(scope | unknown) for atom in parse_variables(value))
            found[key] = value
        return {key: value for key, value in found.items() if value.strip()}

    def over_our_own(self) -> dict[str, str]:
        """The environment that a Hermes started from this process would have."""
        return {**os.environ, **self.values(os.environ)}


def read_envfile(data: bytes, label: str = ".env") -> EnvFile:
    try:
        text = decode(data)
    except UnicodeDecodeError:
        text = data.decode("latin-1")  # as Hermes does
    bindings, warnings = [], []
    for binding in parse_stream(io.StringIO(text.replace("\0", ""), newline=None)):
        if binding.key is not None and binding.value is not None:
            bindings.append((binding.key, binding.value))
        elif binding.error:
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            # The line is never quoted: its neighbours hold API keys.
            if name := next((name for name in VARIABLES if name in source.partition("=")[0]), None):
                warnings.append(
                    (f"{label} line {line}: {name} cannot be parsed and is skipped", f'write {name}="/the/path"')
                )
    return EnvFile(tuple(bindings), tuple(warnings))


def expand(value: str, env: Mapping[str, str]) -> tuple[str, str | None]:
    """The expanded value. If a variable is unset or empty: the value as it was, and that variable's name.

    As in Hermes, there is one pass, and no `$VAR` or `${VAR:-default}`.
    """
    for name in _REFERENCE.findall(value):
        if not env.get(name, "").strip():
            return value, name
    return _REFERENCE.sub(lambda match: env[match[1]], value), None
