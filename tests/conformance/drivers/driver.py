"""Drives the Python SDK, async or (with the argument `sync`) sync. See ../driving.py for the protocol."""

import asyncio
import base64
import inspect
import json
import queue
import re
import sys
import threading
from contextlib import nullcontext, suppress

import turnkeeper
import turnkeeper.sync
from turnkeeper import prompts
from turnkeeper.v1 import types_pb2

try:
    from opentelemetry import trace
except ImportError:
    trace = None

SYNC = sys.argv[1:] == ["sync"]
keeper = worker = None
mailboxes, calls = {}, {}
printing = threading.Lock()


def emit(**event):
    with printing:
        print(json.dumps(event), flush=True)


async def done(value):
    return await value if inspect.isawaitable(value) else value


def finish(coroutine):
    """The sync SDK never suspends, so the same coroutines drive it without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value


def keywords(options):
    named = {re.sub("[A-Z]", lambda m: "_" + m[0].lower(), name): value for name, value in options.items()}
    return {"timeout" if name == "timeout_seconds" else name: value for name, value in named.items()}


def content(command):
    return base64.b64decode(command["bytes"]) if "bytes" in command else command.get("body")


def show_outcome(outcome):
    return outcome and {"state": outcome.state, "text": outcome.body.describe()}


def show_receipt(receipt):
    fields = {name: getattr(receipt, name) for name in ("dispatch", "session", "state", "fold")}
    return fields | {"outcome": show_outcome(receipt.outcome)}


def show_message(message):
    return {"dispatch": message.dispatch, "prompt": prompts.render_message(message)}


def show_error(error):
    shown = {"kind": type(error).__name__, "message": str(error)}
    if isinstance(error, turnkeeper.Refused):
        shown |= {"kind": error.reason, "ids": error.ids}
    if isinstance(error, asyncio.CancelledError):
        shown["kind"] = "Aborted"
    return shown | {"outcome": show_outcome(getattr(error, "outcome", None))}


async def handle(run):
    mailbox = mailboxes[run.id] = queue.Queue() if SYNC else asyncio.Queue()
    if SYNC:
        run.on_stop(lambda: mailbox.put(None))
    span = trace and trace.get_current_span().get_span_context()
    facts = {name: getattr(run, name) for name in ("id", "dispatch", "attempt", "wake", "token", "prompt")}
    facts |= {"bytes": base64.b64encode(run.data).decode(), "contentType": run.body.content_type}
    facts |= {"outcomes": [show_outcome(outcome) for outcome in run.outcomes]}
    emit(run=facts | {"span": span and f"{span.trace_id:032x}-{span.span_id:016x}"})
    with suppress(asyncio.CancelledError):
        while not run.stopped and (command := await done(mailbox.get())):
            if command["op"] == "return":
                return {"set": {1}} if command.get("unfit") else content(command)
            if command["op"] == "throw":
                raise (turnkeeper.Retry if command.get("retry") else ValueError)(command["message"])
            await obey(run, command)
    emit(stopped=run.id)
    return "half a result"


async def effect(actor, command):
    seen = {"called": False}

    def action(effect):
        seen.update(called=True, fence=effect.fence, idempotencyKey=effect.idempotency_key)
        if failure := command.get("throw"):
            raise {"NotDone": turnkeeper.NotDone, "Error": ValueError}[failure]("it broke")
        return content(command)

    output = await done(actor.effect(command["key"], action, **command["options"]))
    return seen | {"text": output.text}


async def perform(actor, command):
    global worker
    op, options = command["op"], keywords(command["options"])
    match op:
        case "send" | "spawn" | "resume":
            span = nullcontext()
            if ids := command.get("span"):
                context = trace.SpanContext(*(int(each, 16) for each in ids), False, trace.TraceFlags(1))
                span = trace.use_span(trace.NonRecordingSpan(context))
            with span:
                return show_receipt(
                    await done(getattr(actor, op)(command["agent"], content(command), **options))
                )
        case "ask":
            return show_outcome(await done(actor.ask(command["agent"], content(command), **options)))
        case "wait":
            return show_receipt(await done(actor.wait(command["dispatch"], **options)))
        case "cancel":
            return list((await done(actor.cancel(command["dispatch"], **options))).dispatches)
        case "closeSession":
            return list((await done(actor.close(command["session"]))).dispatches)
        case "enter":
            entry = actor.enter(command["agent"], lease_seconds=command.get("lease"), **options)
            if SYNC:
                with entry as run:
                    run.complete(await handle(run))
            else:
                async with entry as run:
                    await run.complete(await handle(run))
        case "serve":
            serving = keeper.worker(lease_seconds=command.get("lease"))
            for agent, policy in command["agents"].items():
                serving.agent(agent, **keywords(policy))(
                    (lambda run: finish(handle(run))) if SYNC else handle
                )
            worker = await done(serving.__enter__() if SYNC else serving.__aenter__())
        case "stopServing":
            serving, worker = worker, None
            if serving:
                await done(serving.__exit__(None) if SYNC else serving.__aexit__(None))
        case "abort":
            calls[command["call"]].cancel()
        case "effect":
            return await effect(actor, command)
        case "beginEffect":
            begun = await done(actor.begin_effect(command["key"], **options))
            return {"verdict": begun.verdict, "id": begun.id}
        case "finishEffect":
            return await done(actor.finish_effect(command["effect"], command["state"], content(command)))
        case "resolve":
            await done(actor.resolve(command["effect"], command["state"], content(command)))
        case "check":
            return (await done(actor.check(command["target"], **options))).run
        case "note":
            await done(actor.note(command["what"], **options))
        case "progress":
            await done(actor.progress(command["text"]))
        case "nextSteer":
            return show_message(await done(actor.next_steer()))
        case "steers":
            return [show_message(message) for message in await done(actor.steers())]
        case "acknowledge":
            await done(actor.acknowledge(command["dispatch"]))
        case "answer":
            await done(actor.answer(command["dispatch"], content(command)))
        case "complete":
            return await done(actor.complete(content(command), **options))
        case "look":
            hold = actor.holds.get(command["target"])
            return {"fence": hold.fence if hold else 0, "notices": len(actor.notices), "prompt": actor.prompt}
        case "block":
            with open(command["pipe"]) as pipe:
                pipe.read()
        case "render":
            runs = [types_pb2.Run.FromString(base64.b64decode(run)) for run in command["runs"]]
            return [prompts.render(run) for run in runs]
        case _:
            raise NotImplementedError(op)


async def obey(actor, command):
    try:
        if "token" in command:
            actor = keeper.adopt(command["token"])
        emit(id=command["id"], value=await perform(actor, command))
    except (Exception, asyncio.CancelledError) as error:
        emit(id=command["id"], error=show_error(error))


def route(command):
    if "run" in command:
        mailboxes[command["run"]].put_nowait(command)
    elif SYNC:
        threading.Thread(target=finish, args=[obey(keeper, command)], daemon=True).start()
    else:
        calls[command["id"]] = asyncio.create_task(obey(keeper, command))


async def main():
    global keeper
    keeper = (turnkeeper.sync if SYNC else turnkeeper).connect()
    while line := await done(sys.stdin.readline() if SYNC else asyncio.to_thread(sys.stdin.readline)):
        route(json.loads(line))
    await perform(keeper, {"op": "stopServing", "options": {}})
    await done(keeper.disconnect())


finish(main()) if SYNC else asyncio.run(main())
