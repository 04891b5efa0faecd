/** Drives the TypeScript client. See ../driving.py for the protocol. */
import { EventEmitter, on } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { fromBinary } from "@bufbuild/protobuf";
import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import * as turnkeeper from "turnkeeper-client";
import { RunSchema } from "turnkeeper-client/proto";

// biome-ignore lint/suspicious/noExplicitAny: the suite decides what a command holds
type Command = Record<string, any>;

context.setGlobalContextManager(new AsyncLocalStorageContextManager());
await using keeper = turnkeeper.connect();
let worker: turnkeeper.Worker | undefined;
const mailboxes = new EventEmitter();
const calls = new Map<number, AbortController>();

const emit = (event: object) => console.log(JSON.stringify(event));
const content = (command: Command) => (command.bytes ? Buffer.from(command.bytes, "base64") : command.body);
const showOutcome = (outcome?: turnkeeper.Outcome) =>
  outcome ? { state: outcome.state, text: `${outcome.body}` } : null;
const showReceipt = ({ dispatch, session, state, fold, outcome }: turnkeeper.Receipt) => ({
  dispatch,
  session,
  state,
  fold: fold ?? "",
  outcome: showOutcome(outcome),
});
const showMessage = (message: turnkeeper.Message) => ({
  dispatch: message.dispatch,
  prompt: turnkeeper.renderMessage(message),
});

function showError(error: Error & { outcome?: turnkeeper.Outcome }) {
  const kind = error.name === "AbortError" ? "Aborted" : error.name;
  const refusal = error instanceof turnkeeper.Refused && { kind: error.reason, ids: error.ids };
  return { kind, message: error.message, outcome: showOutcome(error.outcome), ...refusal };
}

async function handle(run: turnkeeper.Run): Promise<unknown> {
  const { id, dispatch, attempt, wake, token, prompt, signal } = run;
  const commands = on(mailboxes, id, { signal });
  const span = trace.getSpanContext(context.active());
  const body = { bytes: Buffer.from(run.data).toString("base64"), contentType: run.body.contentType };
  const outcomes = run.outcomes.map(showOutcome);
  emit({
    run: {
      id,
      dispatch,
      attempt,
      wake,
      token,
      prompt,
      ...body,
      outcomes,
      span: `${span?.traceId}-${span?.spanId}`,
    },
  });
  try {
    for await (const [command] of commands) {
      if (command.op === "return") return command.unfit ? { set: new Set([1]) } : content(command);
      if (command.op === "throw") throw new (command.retry ? turnkeeper.Retry : Error)(command.message);
      await obey(run, command);
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  emit({ stopped: id });
  return "half a result";
}

async function perform(actor: turnkeeper.Caller, command: Command, signal: AbortSignal): Promise<unknown> {
  const { op, agent, dispatch, key } = command;
  const options = { ...command.options, signal };
  const run = actor as turnkeeper.Run;
  switch (op) {
    case "send":
    case "spawn":
    case "resume": {
      const [traceId, spanId] = command.span ?? [];
      const under = trace.setSpanContext(context.active(), { traceId, spanId, traceFlags: 1 });
      const submit = () => actor[op as "send"](agent, content(command), options);
      return showReceipt(await (command.span ? context.with(under, submit) : submit()));
    }
    case "ask":
      return showOutcome(await actor.ask(agent, content(command), options));
    case "wait":
      return showReceipt(await actor.wait(dispatch, options));
    case "cancel":
      return (await actor.cancel(dispatch, options)).dispatches;
    case "closeSession":
      return (await actor.closeSession(command.session)).dispatches;
    case "enter": {
      await using entered = await actor.enter(agent, { ...options, leaseSeconds: command.lease });
      await entered.complete(await handle(entered));
      return;
    }
    case "serve":
      worker = keeper.worker({ leaseSeconds: command.lease });
      for (const name in command.agents) worker.agent(name, handle, command.agents[name]);
      await worker.start();
      return;
    case "stopServing":
      return worker?.stop();
    case "abort":
      return calls.get(command.call)?.abort();
    case "effect": {
      let seen: object = { called: false };
      const action = ({ fence, idempotencyKey }: turnkeeper.Effect) => {
        seen = { called: true, fence, idempotencyKey };
        if (command.throw) throw new (command.throw === "NotDone" ? turnkeeper.NotDone : Error)("it broke");
        return content(command);
      };
      const { text } = await run.effect(key, action, options);
      return { ...seen, text };
    }
    case "beginEffect": {
      const { verdict, id } = await run.beginEffect(key, options);
      return { verdict, id };
    }
    case "finishEffect":
      return run.finishEffect(command.effect, command.state, content(command));
    case "resolve":
      await actor.resolve(command.effect, command.state, content(command));
      return;
    case "check":
      return (await actor.check(command.target, options)).run;
    case "note":
      return actor.note(command.what, options);
    case "progress":
      return run.progress(command.text);
    case "nextSteer":
      return showMessage(await run.nextSteer());
    case "steers":
      return (await run.steers()).map(showMessage);
    case "acknowledge":
      return run.acknowledge(dispatch);
    case "answer":
      return run.answer(dispatch, content(command));
    case "complete":
      return run.complete(content(command), command.options);
    case "look":
      return {
        fence: run.holds.get(command.target)?.fence ?? 0,
        notices: run.notices.length,
        prompt: run.prompt,
      };
    case "block":
      readFileSync(command.pipe);
      return;
    case "render":
      return command.runs.map((each: string) =>
        turnkeeper.render(fromBinary(RunSchema, Buffer.from(each, "base64"))),
      );
    default:
      throw new Error(`no such op: ${op}`);
  }
}

async function obey(actor: turnkeeper.Caller, command: Command): Promise<void> {
  const { id, token } = command;
  const call = new AbortController();
  calls.set(id, call);
  try {
    emit({
      id,
      value: await perform(token === undefined ? actor : keeper.adopt(token), command, call.signal),
    });
  } catch (error) {
    emit({ id, error: showError(error as Error) });
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  if (command.run) mailboxes.emit(command.run, command);
  else void obey(keeper, command);
}
