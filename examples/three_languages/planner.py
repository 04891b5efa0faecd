"""The planner. It also starts the builder and the reviewer, and asks for one change in a new repository."""

import asyncio
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import turnkeeper

HERE = Path(__file__).resolve().parent
ROUNDS = 3


def git(repository: str, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", repository, *arguments], text=True).strip()


async def plan(run: turnkeeper.Run, repository: str) -> str:
    # Each ask lends the planner's hold on the repository to the agent that it waits for.
    targets = [f"git:{repository}"]
    remarks = ""
    for _ in range(ROUNDS):
        # The build counts only if it committed: an answer alone would leave it `stalled`.
        order = {"line": run.text, "remarks": remarks}
        commit = (await run.ask("builder", order, targets=targets, expect=targets)).text
        print(f"builder (TypeScript) commits: {git(repository, 'log', '-1', '--format=%s', commit)}")
        remarks = (await run.ask("reviewer", commit, targets=targets)).json()["remarks"]
        print(f"reviewer (Go) says: {remarks or 'approved'}")
        if not remarks:
            return commit
    raise RuntimeError(f"The change was not approved in {ROUNDS} rounds.")


@contextmanager
def started(*command: str | Path) -> Iterator[None]:
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.terminate()


async def main(repository: str) -> None:
    git(repository, "init", "--quiet")
    for setting, value in ("user.name", "builder"), ("user.email", "builder@example.invalid"):
        git(repository, "config", setting, value)
    git(repository, "commit", "--quiet", "--allow-empty", "--message=Start")

    async with turnkeeper.connect() as keeper:
        for agent in "builder", "reviewer":
            await keeper.policy(agent)  # Registered, so that work waits for a worker that is still starting.
        worker = keeper.worker()

        @worker.agent("planner")
        async def planner(run: turnkeeper.Run) -> str:
            return await plan(run, repository)

        with (
            started("node", HERE / "builder/builder.js", repository),
            started(HERE / "reviewer/reviewer", repository),
        ):
            async with worker:
                outcome = await keeper.ask("planner", "Greet the reader", targets=[f"git:{repository}"])

        print(f"planner (Python) is done: {git(repository, 'tag', '--points-at', outcome.text)}")
        dispatches = [outcome.dispatch, *outcome.children]
        traces = {(await keeper.get_dispatch(dispatch)).trace_id for dispatch in dispatches}
        print(f"{len(dispatches)} dispatches in {len(traces)} trace: {' '.join(traces)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(str(Path(folder).resolve())))
