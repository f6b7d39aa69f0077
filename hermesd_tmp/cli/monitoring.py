"""`status` for monitoring systems: as a check plugin, and as Prometheus text."""

from collections.abc import Iterator

from hermesd_tmp.protocol import Json
from hermesd_tmp.quantities import format_size
from hermesd_tmp.text import counted, printable

OK, WARNING, CRITICAL, UNKNOWN = range(4)
_WORDS = ("OK", "WARNING", "CRITICAL", "UNKNOWN")


def line(code: int, text: str, figures: str = "") -> str:
    """A bar would start the performance data."""
    words = f"HERMESD-TMP {_WORDS[code]} - {printable(text).replace('|', '/')}"
    return f"{words} | {figures}" if figures else words


def check(status: Json) -> tuple[int, str]:
    free, there = status["free_bytes"], status["filesystem"]
    if not status["total_bytes"]:
        return UNKNOWN, line(UNKNOWN, f"the file system of {status['cache']} does not tell its size")
    found = [
        (WARNING if each["forecast"] else CRITICAL, each["message"].partition("\n")[0].rstrip("."))
        for each in status["alerts"]
    ]
    is_full = status["pressure"] or not free or (there["total_bytes"] and not there["free_bytes"])
    if is_full and CRITICAL not in dict(found):
        found.append((CRITICAL, "a disk for temp files is nearly full"))
    if status["paused"]:
        found.append((CRITICAL, f"{counted(len(status['paused']), 'job')} paused"))
    if status["config_error"]:
        found.append((WARNING, "a bad config pauses removal"))
    if not status["daemon"]:
        found.append((WARNING, "no daemon is running"))
    if codes := sorted({problem["code"] for problem in status["problems"]} - {"paused"}):
        found.append((WARNING, f"see hermesd-tmp doctor ({', '.join(codes)})"))
    found.sort(key=lambda each: -each[0])
    code = found[0][0] if found else OK
    text = "; ".join(text for _, text in found) or f"{format_size(free)} free, cache {format_size(status['bytes'])}"
    figures = f"free={free}B;;{status['min_free_bytes']}:;0;{status['total_bytes']} cache={status['bytes']}B"
    return code, line(code, text, figures)


def prometheus(status: Json) -> Iterator[str]:
    sweep, is_filling = status["last_sweep"], any(each["forecast"] for each in status["alerts"])
    gauges = [
        ("disk_free_bytes", "Room left on the cache's disk, or in the quota.", status["free_bytes"]),
        ("disk_size_bytes", "Size of that disk or quota.", status["total_bytes"]),
        ("disk_mark_bytes", "Relief starts under this much room.", status["min_free_bytes"]),
        ("disk_free_inodes", "Inodes left on that disk.", status["free_inodes"]),
        ("cache_bytes", "Size of the cache.", status["bytes"]),
        ("cache_entries", "Entries in the cache.", status["entries"]),
        ("disk_low", "1 if a watched disk is under its mark.", status["pressure"]),
        ("up", "1 if a daemon has answered.", bool(status["daemon"])),
        ("disk_filling", "1 if a disk will be full within an hour.", is_filling),
        ("trash_bytes", "Size of the trash.", status["trash"]["bytes"]),
        ("trash_entries", "Entries in the trash.", status["trash"]["entries"]),
        ("paused_processes", "Writers that are paused.", len(status["paused"])),
        ("stuck_entries", "Large entries that are a week past their expiry.", len(status["stuck"])),
        ("config_valid", "0 while a bad config pauses removal.", not status["config_error"]),
        ("problems", "Warnings that stand until something is fixed.", len(status["problems"])),
        ("last_sweep_timestamp_seconds", "When the last sweep began.", sweep and sweep["time"]),
        ("last_sweep_failures", "Removals that failed in it.", sweep and sweep["failed"]),
    ]
    home = _label(status["home"])
    if status["alerts"]:
        yield "# HELP hermesd_tmp_alert_free_bytes Room left on each watched disk that is low or filling."
        yield "# TYPE hermesd_tmp_alert_free_bytes gauge"
    for each in status["alerts"]:
        yield f'hermesd_tmp_alert_free_bytes{{home="{home}",path="{_label(each["path"])}"}} {each["free_bytes"]}'
    for name, about, value in gauges:
        if value is not None:
            yield f"# HELP hermesd_tmp_{name} {about}"
            yield f"# TYPE hermesd_tmp_{name} gauge"
            yield f'hermesd_tmp_{name}{{home="{home}"}} {value + 0}'


def _label(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
