"""A small ticket server. Like most, it ignores case in keys and knows nothing of idempotency keys."""

import asyncio
import gzip
import hashlib
from contextlib import asynccontextmanager

from aiohttp import web


class Tickets:
    def __init__(self):
        self.seen, self.comments, self.orders = [], [], []
        # While this is clear, a mutation is made but not answered.
        self.answering = asyncio.Event()
        self.answering.set()

    @property
    def mutations(self):
        return [request for request in self.seen if request.method != "GET"]

    async def handle(self, request):
        self.seen.append(request)
        body = await request.content.read()
        asked = request.query
        if request.path.endswith("/comment"):
            self.comments.append(body.decode())
        if request.path.endswith("/order"):
            self.orders.append(body.decode())
        if "events" in asked:
            return await self._stream(request)
        if request.method != "GET":
            await self.answering.wait()
        if "hang_up" in asked:
            request.transport.abort()
        headers = {name[7:]: value for name, value in asked.items() if name.startswith("header.")}
        if "echo" in asked:
            headers |= {"Content-Encoding": "gzip", "X-Saw": request.headers["Authorization"]}
            return web.Response(body=gzip.compress(repr(request.headers).encode()), headers=headers)
        if "size" in asked:
            return web.Response(body=bytes(int(asked["size"])), status=201)
        answer = {"number": len(self.mutations), "sha256": hashlib.sha256(body).hexdigest()}
        return web.json_response(answer, status=int(request.headers.get("X-Status", 200)), headers=headers)

    async def _stream(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"first\n")
        await self.answering.wait()
        await response.write(b"last\n")
        return response


@asynccontextmanager
async def ticket_server():
    tickets = Tickets()
    runner = web.ServerRunner(web.Server(tickets.handle, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    tickets.url = f"http://127.0.0.1:{runner.addresses[0][1]}/api"
    try:
        yield tickets
    finally:
        tickets.answering.set()
        await runner.cleanup()
