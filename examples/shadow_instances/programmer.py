"""One worker for `programmer`. On each report it has the next batch built, and commits it.

Usage: programmer.py NAME, in the repository.
"""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import turnkeeper.sync

name = sys.argv[1]
repository = f"git:{Path.cwd()}"
at_work = threading.Lock()


def programmer(run: turnkeeper.sync.Run) -> str:
    with at_work:
        return merge_next_batch(run)


def merge_next_batch(run: turnkeeper.sync.Run) -> str:
    print(f"{name} reads {run.text!r} (attempt {run.attempt})", flush=True)
    history = subprocess.check_output(["git", "log", "--format=%s"], text=True).splitlines()
    batch = next((batch for batch in "CDE" if f"Merge batch {batch}" not in history), None)
    if batch is None:
        return "Nothing is left to hand out."

    # Because of the key, a later attempt gets this answer again and `builder` is not asked twice.
    run.ask("builder", f"{batch}\n", key=f"batch-{batch}")

    if batch == "D" and run.attempt == 1:
        print(f"{name} freezes just before it commits batch D", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)  # As a laptop's lid or a paused VM would.

    # The worker does not check whether it is still allowed to commit. `turnkeeper effect` does.
    effect = ["turnkeeper", "effect", f"merge-{batch}", "--target", repository, "--"]
    commit = ["git", "commit", "--quiet", "--allow-empty", "--message", f"Merge batch {batch}"]
    done = subprocess.run(
        effect + commit, env=os.environ | {"TURNKEEPER_TOKEN": run.token}, stderr=subprocess.PIPE, text=True
    )
    if done.returncode:
        print(f"{name} cannot commit batch {batch}: {done.stderr.strip()}", flush=True)
        done.check_returncode()
    print(f"{name} commits batch {batch}", flush=True)
    return f"Merged batch {batch}."


with turnkeeper.sync.connect() as keeper:
    worker = keeper.worker(name=name, lease_seconds=3)
    worker.agent("programmer", workspace=repository, backoff_seconds=0)(programmer)
    with worker:
        sys.stdin.read()  # Serves until play.py closes the pipe,
        at_work.acquire()  # and lets a thawed run get as far as it can.
