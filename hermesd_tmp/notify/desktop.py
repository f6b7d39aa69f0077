"""org.freedesktop.Notifications, on the session bus."""

import html
import os
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from hermesd_tmp.errors import Error

_SERVICE = DBusAddress("/org/freedesktop/Notifications", *["org.freedesktop.Notifications"] * 2)
_NOBODY = ("ServiceUnknown", "NameHasNoOwner", "Spawn.")
_PATIENCE = 10.0
_NORMAL, _CRITICAL = 1, 2  # a critical one stays on the screen until morning


def show(notice: tuple[str, str, bool] | None) -> bool:
    """Its title, its body and whether it is urgent; None only asks. False where there is no desktop."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"  # a system unit has neither variable
    try:
        bus = open_dbus_connection(os.environ.get("DBUS_SESSION_BUS_ADDRESS") or f"unix:path={runtime}/bus")
    except (OSError, RuntimeError, ValueError):
        return False

    def call(method: str, *arguments: object) -> Any:
        return unwrap_msg(bus.send_and_get_reply(new_method_call(_SERVICE, method, *arguments), timeout=_PATIENCE))[0]

    with bus:
        try:
            capabilities = call("GetCapabilities")
            if notice is None:
                return True
            title, body, is_urgent = notice
            if "body-markup" in capabilities:
                body = html.escape(body, quote=False)
            hints = {"urgency": ("y", _CRITICAL if is_urgent else _NORMAL)}
            call("Notify", "susssasa{sv}i", ("hermesd-tmp", 0, "drive-harddisk", title, body, [], hints, -1))
        except DBusErrorResponse as error:
            if any(word in str(error.name) for word in _NOBODY):
                return False
            raise Error("delivery", f"the notification service answered {error}", "check that service") from None
        except OSError:
            raise Error("delivery", "the notification service did not answer", "check that service") from None
    return True
