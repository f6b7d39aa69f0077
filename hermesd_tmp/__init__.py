"""Temp files for Hermes Agent: on real disk, pruned when dead, never while in use."""

from hermesd_tmp.api import cleanup_terminal_temp_cache, resolve_temp_dir
from hermesd_tmp.client import Client
from hermesd_tmp.errors import Error
from hermesd_tmp.text import escape, unescape

__version__ = "0.3.0"
__all__ = ["Client", "Error", "cleanup_terminal_temp_cache", "escape", "resolve_temp_dir", "unescape"]
