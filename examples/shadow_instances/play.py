"""Four reports reach `programmer` at once. It has two workers, and one of them freezes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import turnkeeper.sync
from turnkeeper.v1.admin_pb2 import CreateNamespaceRequest

PROGRAMMER = Path(__file__).absolute().with_name("programmer.py")


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], text=True)


def play(keeper: turnkeeper.sync.Keeper) -> None:
    git("init", "--quiet")
    git("config", "user.name", "programmer")
    git("config", "user.email", "programmer@example.com")
    git("commit", "--allow-empty", "--message", "Start")

    builder = subprocess.Popen(
        ["turnkeeper", "work", "builder", "--raw", "--", "tee", "-a", "built.txt"], stderr=subprocess.DEVNULL
    )
    workers = [
        subprocess.Popen([sys.executable, PROGRAMMER, name], stdin=subprocess.PIPE)
        for name in ("worker-1", "worker-2")
    ]
    try:
        while sum(agent.worker_count for agent in keeper.agents()) < 3:
            assert all(process.poll() is None for process in (builder, *workers)), "A worker did not start."
            time.sleep(0.05)
        reports = [f"Finished batch {batch}" for batch in ("A1", "A2", "B1", "B2")]
        with ThreadPoolExecutor() as pool:  # No report names a session.
            list(pool.map(lambda report: keeper.ask("programmer", report, sender="builder"), reports))
        print("All four reports are answered. The frozen worker thaws.", flush=True)
    finally:
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
            worker.communicate()
        builder.terminate()
        builder.wait()


def count(keeper: turnkeeper.sync.Keeper) -> None:
    events = keeper.events()
    reports = {event.dispatch for event in events if event.admitted.work.agent == "programmer"}
    live = most_live = 0
    for event in events:
        if event.dispatch in reports:
            live += event.HasField("run_started") - event.HasField("run_ended")
            most_live = max(most_live, live)
    print(f"\nSessions of programmer: {len(keeper.sessions('programmer'))}")
    print(f"Most live runs at once: {most_live}")
    print(f"Batches built: {' '.join(Path('built.txt').read_text().split())}")
    print(f"Commits: {', '.join(git('log', '--reverse', '--format=%s').splitlines())}")


# A namespace of its own keeps the example apart from your agents.
namespace = f"shadow-{uuid.uuid4().hex[:6]}"
try:
    with turnkeeper.sync.connect() as keeper:
        keeper.call(CreateNamespaceRequest(name=namespace))
except turnkeeper.TurnkeeperError as error:
    sys.exit(str(error))
os.environ["TURNKEEPER_NAMESPACE"] = namespace
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["GIT_CONFIG_GLOBAL"] = os.devnull  # Your hooks and signing key stay out of it.
with turnkeeper.sync.connect() as keeper, tempfile.TemporaryDirectory() as repository:
    os.chdir(repository)
    play(keeper)
    count(keeper)
print(f"\nThe whole story: TURNKEEPER_NAMESPACE={namespace} turnkeeper log")
