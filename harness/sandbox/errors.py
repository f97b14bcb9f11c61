"""The two ways in which opening a sandbox fails, and the advice for a machine that cannot run one."""

import os
import re
from pathlib import Path

from studyseal.adapters.errors import StudysealError

USERNS_SWITCHES = ("user/max_user_namespaces", "kernel/unprivileged_userns_clone")
APPARMOR_SWITCH = "kernel/apparmor_restrict_unprivileged_userns"
SETTINGS = Path("/proc/sys")
CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))


class SetupError(Exception):
    """A workspace cannot be built as written."""


class SandboxUnavailableError(StudysealError):
    """This machine cannot run a sandbox. `reason` holds no path or name, so it may go into a receipt."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(reason, advice)
        self.reason = reason
        self.advice = advice

    def __str__(self) -> str:
        return f"The sandbox is unavailable: {self.reason}. {self.advice}"


def refused(output: str) -> SandboxUnavailableError:
    """The error for a launch that failed. The kernel says only "not permitted", so its settings give the cause."""
    reason, fix = _cause(output)
    return SandboxUnavailableError(reason, f"{fix}\nThe launch said: {output.strip() or 'nothing'}")


def _cause(output: str) -> tuple[str, str]:
    """The reason why a launch failed, and the fix."""
    for switch in USERNS_SWITCHES:
        if _setting(switch) == "0":
            value = 10000 if switch.startswith("user/") else 1
            return "user namespaces are off", f"Turn them on with `sudo sysctl {switch.replace('/', '.')}={value}`."
    denied = re.search("not permitted|permission|namespace", output, re.IGNORECASE)
    if denied and any(mark.exists() for mark in CONTAINER_MARKS):
        also = ", and as a user other than root" if os.geteuid() == 0 else ""
        return "the container does not allow namespaces", (
            "Run it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            f"--security-opt systempaths=unconfined`{also}."
        )
    if denied and _setting(APPARMOR_SWITCH) == "1":
        return "AppArmor restricts user namespaces", (
            "Run `sudo apt install bubblewrap apparmor-profiles`, then "
            "`sudo apparmor_parser -r /usr/share/apparmor/extra-profiles/bwrap-userns-restrict`."
        )
    return "bubblewrap could not start", "Use Linux 5.14 or later, with user namespaces allowed."


def _setting(name: str) -> str | None:
    try:
        return (SETTINGS / name).read_text().strip()
    except OSError:
        return None
