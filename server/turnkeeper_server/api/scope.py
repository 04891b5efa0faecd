"""What a call that is more than one command of the core has to work with."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from google.protobuf.message import Message

from turnkeeper.v1 import types_pb2 as pb

from ..core import machine
from ..core.refusals import Refusal
from ..core.state import State, Ticket
from ..store.database import Database
from ..writer.calls import Answer, Call
from ..writer.writer import Writer
from ..writer.writers import Writers
from .access import Access

M = TypeVar("M", bound=Message)


@dataclass(slots=True)
class Scope:
    access: Access
    writer: Writer
    writers: Writers
    # For reads. They have connections of their own, so that a slow one never holds up a commit.
    database: Database

    async def decide(self, decide: Callable[[State, Ticket, Any], M], request: Any = None) -> M:
        """Has the writer run a function of its state, in order with the commands."""
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

        def reply(call: Call, answer: Answer) -> None:
            if not answered.done():
                answered.set_result(answer)

        caller = self.access.caller
        command = machine.Command(machine.for_live_bearer(decide) if caller.token else decide)
        self.writer.submit(Call(caller, command, request, 0, reply))
        answer = await answered
        if isinstance(answer, pb.Refusal):
            raise Refusal.of(answer)
        return cast(M, answer)

    async def vouch(self) -> None:
        """Before a read that goes to Postgres alone, since a token is good only while its run lives."""
        if self.access.caller.token:
            await self.decide(lambda state, ticket, request: pb.Body())
