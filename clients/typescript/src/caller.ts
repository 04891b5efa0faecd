/** The calls that anyone can make: a connection under its key, or a run under its token. */
import {
  clone,
  create,
  type DescMessage,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";
import { encode } from "./body.js";
import type { EnteredRun } from "./entry.js";
import { NotCompleted, Unanswered } from "./errors.js";
import type { Execution } from "./execution.js";
import { type Line, type Method, rpc } from "./line.js";
import { refuseUnknown } from "./options.js";
import * as pb from "./proto.js";
import type { Signals } from "./signals.js";
import { currentTraceparent } from "./tracing.js";
import * as views from "./views.js";
import { type DispatchLike, dispatchId, enumValue, type Word } from "./views.js";

export interface Abortable {
  /** Gives the call up. It then rejects with the signal's reason. */
  signal?: AbortSignal;
}

/** A message's fields as options. */
export type Fields<Proto, Without extends string = never> = Partial<
  Omit<Proto, Without | "$typeName" | "$unknown">
>;

/** The fields of the proto's `Work` and `Call`, which documents each. */
export interface WorkOptions
  extends Fields<pb.Work, "agent" | "body" | "after" | "ifBusy" | "reply">,
    Fields<pb.Call, "token" | "timeoutSeconds">,
    Abortable {
  after?: DispatchLike;
  ifBusy?: Word<typeof pb.IfBusy>;
  reply?: Word<typeof pb.Reply>;
  /** How long an inline call or `enter` waits. The default is without end. */
  timeoutSeconds?: number;
}

export interface EnterOptions extends WorkOptions {
  body?: unknown;
  /** Enter a new child session, as `spawn` would make. */
  child?: boolean;
  leaseSeconds?: number;
}

const CALL_FIELDS = pb.CallSchema.fields.map((field) => field.localName).filter((name) => name !== "token");
const WORK_OPTIONS = [...pb.WorkSchema.fields.map((field) => field.localName), ...CALL_FIELDS, "signal"];

/** A body may be text, bytes, a `Body` or any JSON value. */
export class Caller {
  // Private, so that logging a run shows neither its token nor the connection's key.
  readonly #line: Line;
  readonly #token: string;
  readonly #execution?: Execution;
  readonly #traceparent: string;

  constructor(line: Line, token: string, execution?: Execution, traceparent = "") {
    this.#line = line;
    this.#token = token;
    this.#execution = execution;
    this.#traceparent = traceparent;
  }

  /** Put a message in a session's inbox. Inside a run, its outcome is joined unless `reply` is given. */
  send(agent: string, body: unknown, options: WorkOptions = {}): Promise<views.Receipt> {
    return this.#submit(rpc.send, agent, body, options);
  }

  /** Send, and wait for the outcome. Rejects with `NotCompleted`, or with `Unanswered` at the timeout. */
  async ask(agent: string, body: unknown, options: Omit<WorkOptions, "reply"> = {}): Promise<views.Outcome> {
    const receipt = await this.#submit(rpc.send, agent, body, { ...options, reply: "inline" });
    if (!receipt.outcome) throw new Unanswered(receipt);
    if (receipt.outcome.state !== "completed") throw new NotCompleted(receipt.outcome);
    return receipt.outcome;
  }

  /** Make a child session and its first dispatch. */
  spawn(agent: string, body: unknown, options: WorkOptions = {}): Promise<views.Receipt> {
    return this.#submit(rpc.spawn, agent, body, options);
  }

  /** Continue a `session` that exists. Unless `ifBusy` is given, unfinished work there refuses it. */
  resume(agent: string, body: unknown, options: WorkOptions = {}): Promise<views.Receipt> {
    return this.#submit(rpc.resume, agent, body, options);
  }

  /**
   * Wait for a turn as `agent`, and take it yourself: `await using run = await keeper.enter(agent)`.
   * End it with `complete` or `fail`. Leaving its scope with neither fails it.
   */
  async enter(agent: string, options: EnterOptions = {}): Promise<EnteredRun> {
    const { body, child, leaseSeconds, ...work } = options;
    const request = { ...this.#describe(agent, body, work), child };
    // Late, because a run is itself a `Caller`.
    const { enter } = await import("./entry.js");
    return enter(this.#line, request, leaseSeconds, this.signals(options), async () => {
      // A hold that was passed on has come back under a new fence.
      if (this.#execution?.holds.size) await this.check();
    });
  }

  /** Wait until a dispatch, or with `agent` a work key, reaches a stage or the timeout passes. */
  async wait(
    dispatch: DispatchLike,
    options: { agent?: string; until?: Word<typeof pb.Stage>; timeoutSeconds?: number } & Abortable = {},
  ): Promise<views.Receipt> {
    refuseUnknown(options, ["agent", "until", "timeoutSeconds", "signal"]);
    const { agent, until = "answered" } = options;
    const request = {
      dispatch: dispatchId(dispatch),
      agent,
      until: enumValue(pb.Stage, "until", until),
      timeoutSeconds: wireTimeout(options.timeoutSeconds),
    };
    const { receipt } = await this.call(rpc.wait, request, options);
    return this.#receive(receipt as pb.Receipt, until === "answered", options);
  }

  /** Cancel a dispatch, run or session; with `tree`, all that it caused. `wait` outlasts its runs. */
  async cancel(
    subject: DispatchLike,
    options: Fields<pb.CancelRequest, "token" | "id"> & Abortable = {},
  ): Promise<pb.CancelResponse> {
    refuseUnknown(options, ["tree", "wait", "dryRun", "signal"]);
    return this.call(rpc.cancel, { ...options, id: dispatchId(subject) }, options);
  }

  /** Cancel a session's work and end the session. With `agent`, `session` is a name. */
  async closeSession(
    session: string,
    options: Fields<pb.CloseSessionRequest, "token" | "session"> & Abortable = {},
  ): Promise<pb.CloseSessionResponse> {
    refuseUnknown(options, ["agent", "wait", "dryRun", "signal"]);
    return this.call(rpc.closeSession, { ...options, session }, options);
  }

  /** Say what became of an unknown effect, named by its id or, inside a run, its key. */
  async resolve(
    effect: string,
    state: "succeeded" | "failed",
    output?: unknown,
    options?: Abortable,
  ): Promise<views.EffectRecord> {
    const request = { effect, state: enumValue(pb.EffectState, "state", state), output: encode(output) };
    return views.effectRecord((await this.call(rpc.resolveEffect, request, options)).effect as pb.Effect);
  }

  /** Reject unless the token is live and its run holds `target`, or with `take` can take it now. */
  async check(target = "", options: { take?: boolean } & Abortable = {}): Promise<pb.CheckResponse> {
    refuseUnknown(options, ["take", "signal"]);
    const answer = await this.call(rpc.check, { target, take: options.take }, options);
    this.#execution?.hold(answer.holds);
    return answer;
  }

  /** Log a fact that a gate saw, such as `git.commit`. Labels are traced: keep user content out. */
  async note(
    what: string,
    options: Fields<pb.NoteRequest, "token" | "what"> & Abortable = {},
  ): Promise<void> {
    refuseUnknown(options, ["target", "labels", "refused", "signal"]);
    await this.call(rpc.note, { ...options, what }, options);
  }

  /** Make any unary RPC, such as `KeeperService.method.listAgents`, filling in `token` and `requestId`. */
  call<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    options?: Abortable,
  ): Promise<MessageShape<O>> {
    const filled = clone<I>(method.input, create<I>(method.input, request));
    const outer = filled as { call?: pb.Call; token?: string; requestId?: string };
    if (method.input.field.call) outer.call ??= create(pb.CallSchema);
    const fields = outer.call ?? outer;
    if (fields.token === "") fields.token = this.#token;
    if (fields.requestId === "") fields.requestId = this.#line.requestId();
    return this.#line.call(method, filled as MessageInitShape<I>, { signals: this.signals(options) });
  }

  protected signals(options?: Abortable): Signals {
    return [options?.signal, this.#execution?.signal];
  }

  #describe(agent: string, body: unknown, options: WorkOptions): { work: pb.Work; call: pb.Call } {
    refuseUnknown(options, WORK_OPTIONS);
    // `create` takes the fields that its message has, and leaves the others.
    return {
      work: create(pb.WorkSchema, {
        ...options,
        agent,
        body: encode(body),
        targets: [options.targets ?? []].flat(),
        expect: [options.expect ?? []].flat(),
        after: dispatchId(options.after ?? ""),
        ifBusy: enumValue(pb.IfBusy, "ifBusy", options.ifBusy),
        reply: enumValue(pb.Reply, "reply", options.reply),
      }),
      call: create(pb.CallSchema, {
        ...options,
        token: this.#token,
        requestId: options.requestId || this.#line.requestId(),
        traceparent: options.traceparent ?? (currentTraceparent() || this.#traceparent),
        timeoutSeconds: wireTimeout(options.timeoutSeconds),
      }),
    };
  }

  async #submit(
    method: typeof rpc.send | typeof rpc.spawn | typeof rpc.resume,
    agent: string,
    body: unknown,
    options: WorkOptions,
  ): Promise<views.Receipt> {
    const request = this.#describe(agent, body, options);
    const { receipt } = await this.#line.call(method as typeof rpc.send, request, {
      signals: this.signals(options),
    });
    return this.#receive(receipt as pb.Receipt, request.work.reply === pb.Reply.INLINE, options);
  }

  async #receive(receipt: pb.Receipt, waited: boolean, options: Abortable): Promise<views.Receipt> {
    await this.#line.fetchBodies(receipt.outcome, this.signals(options));
    this.#execution?.hold(receipt.holds);
    if (this.#token && waited && receipt.outcome) {
      // Not under the caller's signal: an outcome that was acknowledged must also be returned.
      await this.call(rpc.acknowledge, { dispatches: [receipt.dispatch] });
    }
    return views.receipt(receipt);
  }
}

/** Here a timeout of 0 means "do not wait", but on the wire it means "without end". */
function wireTimeout(seconds = Number.POSITIVE_INFINITY): number {
  return seconds === Number.POSITIVE_INFINITY ? 0 : Math.max(seconds, 1e-6);
}
