"""Durations and sizes, read as people write them and written as people read them."""

import re

from hermesd_tmp.errors import refusal
from hermesd_tmp.text import counted, quoted

MINUTE, HOUR, DAY = 60, 3600, 86400
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
YEAR = 365.25 * DAY
# What `infinity` stands for. It is finite, for JSON and for sums. It reaches back past the dates that broken
# archives leave on files (1601, the year 1), and now plus this is still a date with a four-digit year.
MAX_DURATION = 5000 * YEAR
MAX_SIZE = 1 << 62
OFF = ("off", "no", "false")  # YAML reads all three alike

_SECONDS = {
    unit: seconds
    for units, seconds in (
        ("us usec", 1e-6),
        ("ms msec", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
        ("month months", 30.44 * DAY),
        ("y year years", YEAR),
    )
    for unit in units.split()
}
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgtp", 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*([A-Za-z]*)\s*")


def is_infinity(text: str) -> bool:
    return text.strip().lower() == "infinity"


def parse_duration(text: str) -> float:
    """Seconds in a time span as systemd writes it: `90s`, `1h 30min`, `3d`, `infinity`."""
    if is_infinity(text):
        return MAX_DURATION
    text = text.strip()
    total, position = 0.0, 0
    while position == 0 or position < len(text):
        term = _TERM.match(text, position)
        if term is None:
            raise refusal(text, "is not a duration", "write it like 90s, 1h 30min, 3d or infinity")
        number, unit = term.groups()
        if unit == "M":
            raise refusal(text, "is a month to systemd and a minute to others", f"write {number}min or {number}month")
        if not unit and float(number):
            raise refusal(text, "has no unit", f"write {number}h or {number}d")
        if unit and unit.lower() not in _SECONDS:
            raise refusal(text, f"has the unknown unit {quoted(unit)}", "use s, min, h, d or w")
        total += float(number) * _SECONDS.get(unit.lower(), 0)
        position = term.end()
    if total > MAX_DURATION:
        raise refusal(text, "is over 5,000 years", "write something shorter, or infinity")
    return total


def parse_size(text: str) -> int:
    """Bytes in a size. `500M` and `5GiB` count in 1024s, `5 GB` in 1000s."""
    term = _TERM.fullmatch(text.strip())
    if term is None or term[2].lower() not in _BYTES:
        raise refusal(text, "is not a size", "write it like 500M, 5 GB or 5GiB")
    size = int(float(term[1]) * _BYTES[term[2].lower()])
    if size > MAX_SIZE:
        raise refusal(text, "is larger than any disk", "write something smaller")
    return size


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1023.5 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} {unit}" if unit == "B" or size >= 99.95 else f"{size:.1f} {unit}"


def format_duration(seconds: float) -> str:
    """The one unit that says it best. Hours run to 96, so that 71 and 73 hours do not both read as 3 days."""
    if seconds >= 100 * YEAR:
        return counted(round(seconds / YEAR), "year")
    for unit, length, start in (("day", DAY, 4 * DAY), ("hour", HOUR, HOUR), ("minute", MINUTE, 90)):
        if seconds >= start:
            return counted(round(seconds / length), unit)
    return counted(round(max(seconds, 0)), "second")


def spell_duration(seconds: float) -> str:
    """Exactly, as a setting could have it."""
    if not 0 < seconds < MAX_DURATION:
        return "infinity" if seconds else "0"
    units = (("d", DAY if seconds > 4 * DAY else 0), ("h", HOUR), ("min", MINUTE))
    return next(
        (f"{seconds / length:g}{unit}" for unit, length in units if length and not seconds % length), f"{seconds:g}s"
    )
