"""A script: `leave_root.py UID GID PROGRAM [ARGUMENT...]` runs PROGRAM as that user, on Linux.

Postgres refuses to run as root, yet its data and its binaries are often under a /root that nobody
else may enter. Instead of opening those folders to everyone, the program keeps one capability that
lets it pass through them. Holding it also keeps the user's other processes from tracing the program
or from following its links in /proc. See capabilities(7).
"""

import ctypes
import os
import sys

PR_CAPBSET_READ, PR_SET_SECUREBITS, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT = 23, 28, 38, 47
PR_CAP_AMBIENT_RAISE = 2
SECBIT_NO_SETUID_FIXUP = 1 << 2
CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 1, 2
CAPABILITY_VERSION_3 = 0x20080522


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become(uid: int, gid: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def prctl(option: int, first: int, second: int = 0) -> int:
        return checked(libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))

    # Docker withholds the weaker of the two by default.
    capability = CAP_DAC_READ_SEARCH if prctl(PR_CAPBSET_READ, CAP_DAC_READ_SEARCH) else CAP_DAC_OVERRIDE
    # Keeps capabilities across setuid(2), and makes them count in access(2), which Postgres relies on.
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    effective = permitted = inheritable = 1 << capability
    checked(libc.capset(header, (ctypes.c_uint32 * 6)(effective, permitted, inheritable)))
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability)
    prctl(PR_SET_NO_NEW_PRIVS, 1)


if __name__ == "__main__":
    uid, gid, *command = sys.argv[1:]
    try:
        become(int(uid), int(gid))
    except OSError as error:
        sys.exit(
            f"Postgres does not run as root, and this system does not let it become uid {uid} "
            f"({error.strerror}). Run Turnkeeper as an ordinary user."
        )
    os.execv(command[0], command)
