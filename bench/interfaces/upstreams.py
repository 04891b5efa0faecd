"""What stands behind the proxies: `http HOST:PORT` or `mcp`. Both do as little as they can."""

import json
import sys


def serve_http(address: str) -> None:
    from aiohttp import web

    async def comment(request: web.Request) -> web.Response:
        return web.Response(text=str(len(await request.content.read())), status=201)

    async def attachment(request: web.Request) -> web.Response:
        return web.Response(body=bytes(int(request.query["size"])))

    app = web.Application()
    app.add_routes([web.post("/{path:.*}", comment), web.get("/{path:.*}", attachment)])
    host, port = address.split(":")
    web.run_app(app, host=host, port=int(port), access_log=None)


def serve_mcp() -> None:
    tools = [{"name": "comment"}, {"name": "attachment", "annotations": {"readOnlyHint": True}}]
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            arguments = request["params"].get("arguments", {})
            text = str(len(arguments["text"])) if "text" in arguments else "x" * arguments.get("size", 0)
            result = {"tools": tools} if request["method"] == "tools/list" else {"content": [{"text": text}]}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    serve_http(sys.argv[2]) if sys.argv[1] == "http" else serve_mcp()
