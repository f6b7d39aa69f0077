"""What `install`, `uninstall` and `doctor` have to say: one finding a line, each with its fix."""

from collections.abc import Iterable
from typing import NamedTuple

from hermesd_tmp.cli import layout
from hermesd_tmp.cli.output import print_json
from hermesd_tmp.text import printable

_IN_A_CHAT = ("daemon", "units", "plugin", "notify", "space", "retain")  # the others only if something is wrong
_COLOURS = {"ok": layout.GREEN, "note": layout.CYAN, "warn": layout.YELLOW, "fail": layout.RED}


class Finding(NamedTuple):
    level: str  # ok, note, warn, or fail for something broken
    check: str
    message: str
    fix: str = ""


def present(findings: Iterable[Finding], as_json: bool) -> int:
    """Print each as it comes, and return the exit status."""
    seen = []
    for finding in findings:
        seen.append(finding)
        if layout.fixed_width:
            _in_a_chat(finding)
        elif not as_json:
            label = f"{layout.paint(f'{finding.level:4}', _COLOURS[finding.level])}  {finding.check:9}  "
            for number, line in enumerate(
                finding.message.split("\n") if finding.check == "space" else [finding.message]
            ):
                print(layout.wrap(printable(line), " " * 17 if number else label), flush=True)
            if finding.fix:
                print(_fix(printable(finding.fix)), flush=True)
    ok = all(finding.level != "fail" for finding in seen)
    if as_json:
        print_json({"ok": ok, "findings": [finding._asdict() for finding in seen]})
    return 0 if ok else 1


def _in_a_chat(finding: Finding) -> None:
    if finding.level in ("warn", "fail") or finding.check in _IN_A_CHAT:
        print(layout.wrap(printable(" ".join(finding.message.split())), f"{finding.level}: ", 2))
        if finding.fix:
            print(layout.wrap(printable(finding.fix), "  fix: ", 2))


def _fix(text: str) -> str:
    """It is often a command, so it moves to the left rather than being wrapped."""
    indent = min(17, layout.columns() - layout.width_of(text) - 5)
    return f"{' ' * indent}fix: {text}" if indent >= 0 else layout.wrap(text, f"{'':17}fix: ")
