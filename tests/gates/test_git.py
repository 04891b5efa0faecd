import getpass
import os
import re
import shlex
import signal
import subprocess
import sys

import pytest

from tests.gates.runs import Runs


class Checkout:
    def __init__(self, path, environment):
        self.path, self.environment = path, environment

    def sh(self, script, run=None, **variables):
        variables |= {"TURNKEEPER_TOKEN": run.token} if run else {}
        environment = self.environment | variables
        return subprocess.run(
            ["sh", "-ec", script],
            cwd=self.path,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def ok(self, script, run=None, **variables):
        done = self.sh(script, run, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def refs(self):
        return self.ok("git for-each-ref refs/heads refs/tags")

    def refused(self, script, run=None, **variables):
        before, done = self.refs(), self.sh(script, run, **variables)
        assert self.refs() == before
        assert "turnkeeper: refused" in done.stderr, done.stderr
        return done.stderr

    def hook(self, name, script):
        hook = self.path / name
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)


COMMIT = "git commit --allow-empty -m next"
INSTALL = "turnkeeper gate git install"


@pytest.fixture
def ungated(tmp_path, namespace, git_environment):
    """`main` and `side` have parted. The folder's name needs quoting."""
    path = tmp_path.resolve() / "Bob's $repo é"
    path.mkdir()
    checkout = Checkout(path, namespace.environment(**git_environment))
    checkout.ok(
        "git init; echo a > a; git add a; git commit -m a; git tag v1; git switch -c side;"
        "echo s > s; git add s; git commit -m s; git switch main; echo b > b; git add b; git commit -m b"
    )
    return checkout


@pytest.fixture
def repo(ungated):
    ungated.ok(INSTALL)
    return ungated


def test_a_run_that_was_frozen_and_replaced_cannot_commit(repo, agent, runs, git_environment):
    commit = f"call('git', '-C', {str(repo.path)!r}, *{COMMIT.split()[1:]}, **{git_environment})"
    assert agent.do(commit)[0] == 0
    first = repo.ok("git rev-parse HEAD")

    successor = agent.freeze_replace_and_thaw(runs, lambda successor: repo.ok(COMMIT, successor))
    status, output = agent.do(commit)

    assert status and "STALE_TOKEN" in output and successor.id in output
    assert [(note.run, note.labels["commit"]) for note in runs.notes("git.move")] == [
        (agent.id, first),
        (successor.id, repo.ok("git rev-parse HEAD")),
    ]
    assert runs.refusals() == ["STALE_TOKEN"]


def test_no_branch_or_tag_moves_without_a_token(repo, runs):
    for command in (
        COMMIT + " --no-verify",
        "git merge --no-edit side || git merge --abort",
        "git reset --soft HEAD~",
        "git tag v2",
        "git tag -d v1",
        "git branch new",
        "git branch -m side other",
        "git update-ref HEAD side",
        "git rebase side",
    ):
        assert "turnkeeper gate git pass" in repo.refused(command), command

    assert set(runs.refusals()) == {"git.refused.no_token"}


def test_the_holder_merges_rebases_resets_and_tags_and_that_meets_an_expectation(repo, runs):
    run = runs.start(expect=[f"git:{repo.path}"])

    repo.ok(
        "git merge --no-edit side; git reset --hard HEAD~; git rebase side; git tag $(printf 'v\\377')", run
    )

    assert [note.labels["ref"] for note in runs.notes("git.move")] == ["refs/heads/main"] * 3 + [
        r"refs/tags/v\xff"
    ]
    assert run.complete() == "completed"


def test_housekeeping_needs_no_token_but_deleting_a_packed_ref_does(repo, runs):
    before = repo.refs()

    done = repo.sh(
        "git gc -q; echo dirty > a; git stash -q; git stash pop -q; git reset -q --hard; git switch -q side;"
        "git switch -q main; git worktree add -q ../tree side; git clone -q . ../clone;"
        "git -C ../clone commit -q --allow-empty -m theirs; git remote add clone ../clone; git fetch -q clone"
    )

    assert (done.returncode, done.stderr, repo.refs(), runs.refusals()) == (0, "", before, [])
    assert not (repo.path / ".git/refs/heads/main").exists()
    repo.refused("git update-ref -d refs/tags/v1 $(git rev-parse v1)")


def test_worktrees_and_symlinks_are_one_target(repo, runs):
    repo.ok('git worktree add ../tree side; ln -s "$PWD" ../link')
    holder, other = runs.start(), runs.start("reviewer")

    repo.ok(f"cd ../tree; {COMMIT}", holder)

    assert [hold.target for hold in holder.check().holds] == [f"git:{repo.path}"]
    assert holder.id in repo.refused(f"cd ../link; {COMMIT}", other)
    assert runs.refusals() == ["TARGET_HELD"]


def test_a_bare_repository_takes_pushes_only_from_its_holder(ungated, runs):
    ungated.ok(f"git init --bare ../bare.git; {INSTALL} ../bare.git")
    bare = Checkout(ungated.path.parent / "bare.git", ungated.environment)

    assert "NO_TOKEN" in ungated.sh("git push ../bare.git main").stderr
    assert bare.refs() == ""
    ungated.ok("git push ../bare.git main", runs.start())
    ungated.ok("turnkeeper gate git pass -- git push ../bare.git side")

    assert [note.what for note in runs.notes("git.")] == ["git.refused.no_token", "git.move", "git.pass"]
    assert {note.target for note in runs.notes("git.")} == {f"git:{bare.path}"}


def test_a_person_passes_and_is_logged_but_a_run_does_not(repo, runs):
    ended = runs.start()
    ended.complete()

    repo.ok(f"turnkeeper gate git pass -- {COMMIT}")

    [note] = runs.notes("git.pass")
    assert (note.labels["person"], note.labels["commit"]) == (
        getpass.getuser(),
        repo.ok("git rev-parse HEAD"),
    )
    assert "for people" in repo.refused(f"turnkeeper gate git pass -- {COMMIT}", ended)
    assert "STALE_TOKEN" in repo.refused(COMMIT, ended, TURNKEEPER_PERSON="inherited")
    assert "BAD_TOKEN" in repo.refused(COMMIT, TURNKEEPER_TOKEN="made-up")
    workers = repo.ok("turnkeeper key create builders --role worker")
    assert "NOT_A_PERSON" in repo.refused(f"turnkeeper gate git pass -- {COMMIT}", TURNKEEPER_KEY=workers)
    assert runs.refusals() == ["STALE_TOKEN", "git.refused.bad_token", "git.refused.not_a_person"]


def test_the_gate_finds_its_server_from_a_shell_that_knows_of_none(repo, runs):
    repo.refused(f"unset TURNKEEPER_ADDRESS TURNKEEPER_NAMESPACE; {COMMIT}")

    assert runs.refusals() == ["git.refused.no_token"]


def test_in_an_outage_an_agent_is_refused_a_person_passes_and_both_are_logged_later(
    ungated, own_server, git_environment
):
    repo = Checkout(ungated.path, own_server.default.environment(**git_environment))
    repo.ok(INSTALL)
    with Runs(own_server.default) as runs:
        run = runs.start()
        own_server.stop(signal.SIGTERM)

        assert "No server answers" in repo.refused(COMMIT, run)
        repo.ok(f"turnkeeper gate git pass -- {COMMIT}")
        own_server.start()
        repo.ok(COMMIT, run)

        assert sorted(note.what for note in runs.notes("git.")) == [
            "git.move",
            "git.pass",
            "git.refused.unavailable",
        ]
        assert os.listdir(repo.path / ".git/turnkeeper-backlog") == []


@pytest.mark.parametrize(
    ("folder", "setting"),
    [(".git/hooks", ""), ("my hooks", "--local"), ("../shared hooks", "--global")],
    ids=["in the usual folder", "in core.hooksPath", "in a global core.hooksPath"],
)
def test_earlier_hooks_keep_working_and_uninstall_leaves_no_trace(ungated, runs, folder, setting):
    repo, run = ungated, runs.start()
    if setting:
        repo.ok(f"git config {setting} core.hooksPath {shlex.quote(folder)}")
    repo.hook(f"{folder}/pre-commit", 'echo "$(basename "$0")" >> ../seen')
    repo.hook(f"{folder}/reference-transaction", 'grep -q veto && exit 1; echo "$1" >> ../seen')
    state = f"cat .git/config; ls .git .git/hooks; git status --short; cat {shlex.quote(folder)}/*"
    before = repo.ok(state)

    repo.ok(f"{INSTALL}; {INSTALL}")
    repo.ok(COMMIT, run)

    assert {"pre-commit", "prepared", "committed"} <= set(repo.ok("cat ../seen").split())
    assert repo.sh("git branch veto", run).returncode
    assert len(runs.notes("git.move")) == 1
    repo.refused(COMMIT)
    repo.ok("turnkeeper gate git uninstall; rmdir .git/turnkeeper-backlog")
    assert repo.ok(state) == before
    repo.ok(COMMIT)


def test_status_says_when_another_tool_has_displaced_the_gate(repo):
    repo.ok("git config core.hooksPath .husky")

    assert repo.sh("turnkeeper gate git status").returncode == 1
    assert repo.ok(f"{INSTALL} >&2; turnkeeper gate git status") == f"git:{repo.path} is gated."


def test_only_the_agents_that_a_rule_lists_may_commit(repo, runs):
    assert "programmer" in repo.ok("turnkeeper gate allow 'git:*' Programmer")

    assert "may not hold" in repo.refused(COMMIT, runs.start("reviewer"))
    repo.ok(COMMIT, runs.start())
    assert runs.refusals() == ["FORBIDDEN"]
    assert "no rules" in repo.ok("turnkeeper gate allow 'git:*' --remove")


def test_installing_outside_a_repository_says_so(namespace, tmp_path):
    done = namespace.cli("gate", "git", "install", str(tmp_path), environment={"LC_ALL": "C"})

    assert done.returncode == 2 and "not a git repository" in done.stderr


def test_packing_starts_python_once_however_many_refs_there_are(repo):
    python = repo.path / ".git/python"
    repo.hook(python, f'echo started >&2; exec {shlex.quote(sys.executable)} "$@"')
    hook = repo.path / ".git/hooks/reference-transaction"
    hook.write_text(re.sub("(?m)^python=.*", "python=.git/python", hook.read_text()))
    repo.ok("for n in 1 2 3 4 5; do git rev-parse HEAD > .git/refs/tags/t$n; done")

    done = repo.sh("git pack-refs --all")

    assert (done.returncode, done.stderr) == (0, "started\n")
    assert not list((repo.path / ".git/refs/tags").iterdir())
