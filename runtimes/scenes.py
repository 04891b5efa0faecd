"""What is played in the same way in each runtime."""

import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

from runtimes.hosts import PATIENCE
from tests.support.waiting import until


def two_people_take_turns(host, keeper, gate, agent):
    host.model.scripts[agent] = lambda request: gate.wait(PATIENCE) and "Done."
    with ThreadPoolExecutor() as people:
        answers = [people.submit(host.say, agent, "Work.", uuid.uuid4().hex) for _ in range(2)]
        until(lambda: len(keeper.dispatches(agent)) == 2 and host.model.requests, PATIENCE)
        gate.set()

    assert [answer.result() for answer in answers] == ["Done.", "Done."]
    assert host.model.most_at_once[agent] == 1


def gated_commit(host, repository):
    """Makes a repository behind the git gate, and returns a command that it refuses without a token."""
    subprocess.run(["git", "init", "-q", repository], check=True)
    host.namespace.cli("gate", "git", "install", repository, check=True)
    commit = "git -c user.name=agent -c user.email=agent@example.com commit --allow-empty -m Work"
    assert subprocess.run(commit, shell=True, cwd=repository, env=host.environment).returncode != 0
    return commit
