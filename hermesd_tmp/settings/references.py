"""`${VAR}` in a value of config.yaml. As in Hermes, there is one pass, and no `$VAR` or `${VAR:-default}`."""

import re
from collections.abc import Mapping

_REFERENCE = re.compile(r"\$\{(?:env:)?([^}]*)\}")


def expand(value: str, env: Mapping[str, str]) -> tuple[str, str | None]:
    """The expanded value. If a variable is unset or empty: the value as it was, and that variable's name."""
    for name in _REFERENCE.findall(value):
        if not env.get(name, "").strip():
            return value, name
    return _REFERENCE.sub(lambda match: env[match[1]], value), None
