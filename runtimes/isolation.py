"""A network namespace with only loopback. Both runtimes reach for the internet when they start."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def command() -> list[str]:
    """What to put before a command. Postgres will not run as root, so an ordinary user stays who they are."""
    unshare = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        sys.exit("This needs Linux, `unshare`, and root or unprivileged user namespaces.")
    return unshare


def require_only_loopback() -> None:
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise RuntimeError(f"A runtime could reach the network through {interfaces}. Use `make runtimes`.")


def raise_loopback() -> None:
    require_only_loopback()
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
