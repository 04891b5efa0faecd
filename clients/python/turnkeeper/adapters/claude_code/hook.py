"""Copied into the plugin, and run for every hook. It uses only the standard library, to start fast."""

import fcntl
import json
import os
import socket
import stat
import sys
import zlib

# Exit status 2 blocks these. For a Stop it would mean "go on working", without end.
_GUARDED = ("PreToolUse", "UserPromptSubmit")
_PLUGIN = os.path.dirname(os.path.abspath(__file__))
# Claude Code lets a call through when its hook times out, so this gives up first.
_PATIENCE_SECONDS = 50


def _session_folder(session: str) -> str:
    """One for each session of each Claude Code process, in a folder that only this user can enter."""
    root = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"turnkeeper-{os.getuid()}")
    os.makedirs(root, mode=0o700, exist_ok=True)
    found = os.lstat(root)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{root} must be a folder of your own, with mode 700")
    return os.path.join(root, f"{os.getppid()}-{zlib.crc32(session.encode()):08x}")


def _start_sidecar(folder: str) -> None:
    """The socket listens before the sidecar has started, so nobody has to poll for it."""
    import subprocess

    with open(os.path.join(_PLUGIN, "turnkeeper.json"), "rb") as file:
        record = json.load(file)
    if os.path.lexists("socket"):
        os.unlink("socket")
    with socket.socket(socket.AF_UNIX) as listener, open("log", "wb") as log:
        listener.bind("socket")
        listener.listen(64)
        module = "turnkeeper.adapters.claude_code.sidecar"
        subprocess.Popen(
            [record["python"], "-E", "-m", module, folder, str(os.getppid())],
            stdin=listener.fileno(),
            stdout=log,
            stderr=log,
            cwd=_PLUGIN,  # `-m` imports from here, which must not be the user's project.
            env=record["environment"] | os.environ,
            start_new_session=True,
        )


def _ask(folder: str, event: bytes) -> bytes:
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)  # A socket's path holds only about 100 bytes.
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_PATIENCE_SECONDS)
        with open("lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if line.connect_ex("socket"):
                _start_sidecar(folder)
                line.connect("socket")
        try:
            line.sendall(event)
            line.shutdown(socket.SHUT_WR)
            if answer := line.makefile("rb").read():
                return answer
        except ConnectionError:
            pass
    with open("log", errors="replace") as log:
        raise ConnectionError(f"its sidecar ended. {log.read().strip().rpartition(chr(10))[2]}")


def main() -> int:
    name = sys.argv[1]
    try:
        event = sys.stdin.buffer.read()
        folder = _session_folder(json.loads(event)["session_id"])
        if name == "SessionStart":
            _offer_token(folder)
        elif name in (*_GUARDED, "SubagentStart") or os.path.exists(folder):
            sys.stdout.buffer.write(_ask(folder, event))
    except Exception as error:
        print(f"The Turnkeeper plugin failed: {type(error).__name__}: {error}", file=sys.stderr)
        return 2 if name in _GUARDED else 1
    return 0


def _offer_token(folder: str) -> None:
    """Claude Code runs this file before each shell command."""
    if path := os.environ.get("CLAUDE_ENV_FILE"):
        import shlex

        with open(path, "a") as file:
            file.write("\nif [ -r {0} ]; then . {0}; fi\n".format(shlex.quote(os.path.join(folder, "shell"))))


if __name__ == "__main__":
    sys.exit(main())
