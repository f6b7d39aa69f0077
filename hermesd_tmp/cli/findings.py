"""What `install`, `uninstall` and `doctor` have to say: one finding a line, each with its fix."""

from collections.abc import Iterable
from typing import NamedTuple

from hermesd_tmp.cli.output import print_json
from hermesd_tmp.rules.text import printable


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
        if not as_json:
            print(f"{finding.level:4}  {finding.check:9}  {printable(finding.message)}", flush=True)
            if finding.fix:
                print(f"{'':17}fix: {printable(finding.fix)}", flush=True)
    ok = all(finding.level != "fail" for finding in seen)
    if as_json:
        print_json({"ok": ok, "findings": [finding._asdict() for finding in seen]})
    return 0 if ok else 1
