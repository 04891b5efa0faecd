"""A script that holds a home as `serve` does: `owner.py HOME [USER]`.

It prints the URL, then answers one command a line, and leaves the home when its input ends.
"""

import os
import pwd
import signal
import sys
from pathlib import Path

from turnkeeper_server.embedded import EmbeddedPostgres, EmbeddedPostgresError, running_url

if __name__ == "__main__":
    home = Path(sys.argv[1])
    if sys.argv[2:]:
        # After the imports, because this Python may be installed where the user cannot read it.
        user = pwd.getpwnam(sys.argv[2])
        os.setgroups([])
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGINT, lambda *_: os.write(1, b"interrupted\n"))
    try:
        with EmbeddedPostgres(home) as postgres:
            print(postgres.url)
            commands = {"revive": postgres.revive, "running_url": lambda: running_url(home)}
            for line in sys.stdin:
                print(commands[line.strip()]())
    except EmbeddedPostgresError as error:
        print(f"{type(error).__name__}: {error}")
        sys.exit(1)
