import asyncio
from contextlib import asynccontextmanager
from itertools import count

import turnkeeper
from tests.support.waiting import eventually
from turnkeeper.v1 import admin_pb2 as admin


class Fleet(list):
    """Servers on one database."""

    def connect(self, key, *servers, **options):
        addresses = ",".join(server.address for server in servers or self)
        return turnkeeper.connect(addresses, **{"key": key, "token": "", "namespace": ""} | options)

    async def prepare(self, *namespaces):
        """Makes namespaces, and returns a key that every server knows."""
        async with self[0].default.connect() as keeper:
            made, *_ = await asyncio.gather(
                keeper.call(admin.CreateKeyRequest(name="ops", role="ROLE_OPERATOR", all_namespaces=True)),
                *(keeper.call(admin.CreateNamespaceRequest(name=name)) for name in namespaces),
            )
        return made.secret

    async def writers(self, keeper):
        by_address = {server.address: server for server in self}
        listed = await keeper.call(admin.ListNamespacesRequest())
        return {each.name: by_address.get(each.writer) for each in listed.namespaces}

    async def writer_and_others(self, key):
        async with self.connect(key) as keeper:
            writer = (await self.writers(keeper))["default"]
        return writer, *(server for server in self if server is not writer)


class Traffic:
    """Asks without pause. Any call that fails, and any turn that is lost or repeated, fails the test."""

    def __init__(self, keeper):
        self.keeper, self.answered, self.ran = keeper, [], []

    @classmethod
    @asynccontextmanager
    async def on(cls, keeper):
        traffic, worker = cls(keeper), keeper.worker()

        @worker.agent("echo")
        async def echo(run):
            traffic.ran.append(run.text)
            return run.text

        async with worker:
            traffic.going = True
            traffic.asking = asyncio.create_task(traffic.ask())
            try:
                await traffic.flows()
                yield traffic
                await traffic.flows()
                traffic.going = False
                await traffic.asking
            finally:
                traffic.asking.cancel()
        assert traffic.ran == traffic.answered == [str(n) for n in range(len(traffic.answered))]

    async def ask(self):
        for number in count():
            if not self.going:
                return
            self.answered.append((await self.keeper.ask("echo", str(number))).text)
            await asyncio.sleep(0.01)

    async def flows(self):
        enough = len(self.answered) + 3
        await eventually(
            lambda: len(self.answered) > enough or (self.asking.done() and self.asking.result()), 60
        )
