# mypy: disable-error-code="import-not-found, untyped-decorator"
"""A workflow with an id and one activity, started eagerly and run without the sandbox.

This favours Temporal: an agent has no single owner.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.callers import BODY, RESULT, Turn, run_callers

QUEUE = "turns"


@activity.defn
async def act() -> str:
    return RESULT


@workflow.defn
class Handler:
    @workflow.run
    async def handle(self, body: str) -> str:
        result: str = await workflow.execute_activity(act, start_to_close_timeout=timedelta(minutes=1))
        return result


@asynccontextmanager
async def connect(agents: list[str], address: str) -> AsyncIterator[Turn]:
    client = await Client.connect(address)

    async def turn(agent: str, key: str) -> str:
        reply: str = await client.execute_workflow(
            Handler.handle, BODY, id=key, task_queue=QUEUE, request_eager_start=True
        )
        return reply

    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue=QUEUE, workflows=[Handler], activities=[act], workflow_runner=runner
    ):
        yield turn


if __name__ == "__main__":
    run_callers(connect)
