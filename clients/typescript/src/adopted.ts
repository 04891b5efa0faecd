/** Acting under a run's token. */
import { Body, encode, encodeError, encodeOutput } from "./body.js";
import { type Abortable, Caller } from "./caller.js";
import { EffectUnknown, NotDone, Stopped } from "./errors.js";
import type { Execution } from "./execution.js";
import { backoff, FOREVER, type Line, rpc } from "./line.js";
import { refuseUnknown } from "./options.js";
import * as pb from "./proto.js";
import * as views from "./views.js";
import { type DispatchLike, dispatchId, enumValue } from "./views.js";

export interface EffectOptions extends Abortable {
  /** Taken for the rest of the run. */
  target?: string;
  /** A fingerprint of the action. The same key with another digest is refused. */
  digest?: string | Uint8Array;
  /** With `target`, the key belongs to the target, across dispatches and agents. */
  scope?: "dispatch" | "target";
  /** Safe to repeat, so it may be begun again when its outcome is unknown. */
  idempotent?: boolean;
}

/** How a run ends: the fields of a `CompleteRequest`. */
export type Ending = Partial<Pick<pb.CompleteRequest, "body" | "failed" | "retry" | "wakeOnFirst">>;

/** A run whose lease may be someone else's. */
export class AdoptedRun extends Caller {
  readonly #line: Line;
  readonly #token: string;
  readonly #execution?: Execution;

  constructor(line: Line, token: string, execution?: Execution) {
    super(line, token, execution);
    this.#line = line;
    this.#token = token;
    this.#execution = execution;
  }

  /** The secret that names this run. Hand it to gates and subprocesses, never to a log or a model. */
  get token(): string {
    return this.#token;
  }

  /**
   * Call `action` unless the effect has happened before, and return what it returned then or now.
   * Any error from it but `NotDone` leaves the effect unknown, and later calls reject with `EffectUnknown`
   * until someone resolves it.
   */
  async effect(
    key: string,
    action: (effect: views.Effect) => unknown,
    options: EffectOptions = {},
  ): Promise<Body> {
    if (typeof action !== "function") {
      throw new TypeError("Pass effect() a function, not its result: it decides whether to call it.");
    }
    let effect = await this.beginEffect(key, options);
    for (let tries = 1; effect.verdict === "in_flight"; tries++) {
      await this.#line.sleep(backoff(tries), this.signals(options));
      effect = await this.beginEffect(key, options);
    }
    if (effect.verdict === "done") return effect.output;
    if (effect.verdict !== "proceed") throw new EffectUnknown(effect.message, effect.id);

    let called = false;
    let output: Body;
    try {
      this.#execution?.throwIfStopped();
      called = true;
      output = new Body(encodeOutput(await action(effect)));
    } catch (error) {
      const state = !called || error instanceof NotDone ? pb.EffectState.FAILED : pb.EffectState.UNKNOWN;
      // The action's own error matters more, and unreported means unknown.
      await this.#report(effect, state, encodeError(error)).catch(() => {});
      throw error;
    }
    await this.#report(effect, pb.EffectState.SUCCEEDED, output.proto);
    return output;
  }

  /** Log the intent and return the verdict as it is. After `proceed`, call `finishEffect`. */
  async beginEffect(key: string, options: EffectOptions = {}): Promise<views.Effect> {
    refuseUnknown(options, ["target", "digest", "scope", "idempotent", "signal"]);
    const { target, digest, scope = "dispatch", idempotent } = options;
    if (scope !== "dispatch" && scope !== "target") {
      throw new TypeError(`scope must be dispatch or target, not "${scope}".`);
    }
    const request = {
      key,
      target,
      digest: typeof digest === "string" ? Buffer.from(digest) : digest,
      targetScope: scope === "target",
      idempotent,
    };
    const begun = await this.call(rpc.beginEffect, request, options);
    await this.#line.fetchBodies(begun.output, this.signals(options));
    if (begun.hold) this.#execution?.hold([begun.hold]);
    return views.effect(begun);
  }

  /** Report how an effect ended, and return its state now. A stopped run may still do this. */
  async finishEffect(
    effect: views.Effect | string,
    state: "succeeded" | "failed" | "unknown",
    output?: unknown,
  ): Promise<views.EffectState | undefined> {
    const begun = typeof effect === "string" ? { id: effect, attempt: 0 } : effect;
    const answer = await this.#report(begun, enumValue(pb.EffectState, "state", state), encodeOutput(output));
    return views.word(pb.EffectState, answer.state);
  }

  /** Show that the run is getting somewhere. This is shown live and is not logged. */
  async progress(text = "", options?: Abortable): Promise<void> {
    // Through bytes, since the cut may split a surrogate pair.
    await this.call(rpc.progress, { text: Buffer.from(text.slice(0, 2000)).toString() }, options);
  }

  /** Say that steered messages are in the transcript. Any other is queued again when the run ends. */
  async acknowledge(...messages: DispatchLike[]): Promise<void> {
    const dispatches = messages.map(dispatchId);
    await this.call(rpc.acknowledge, { dispatches });
    this.#execution?.forgetSteers(dispatches);
  }

  /** Complete a steered message with a result of its own. The run goes on. */
  async answer(message: DispatchLike, result: unknown, { failed = false } = {}): Promise<void> {
    const dispatch = dispatchId(message);
    await this.call(rpc.complete, { dispatch, failed, body: encode(result) });
    this.#execution?.forgetSteers([dispatch]);
  }

  /** End the run with a result, and return the dispatch's state, which may be `waiting`. */
  async complete(result?: unknown, { wakeOnFirst = false } = {}): Promise<views.DispatchState | undefined> {
    return this.end({ body: encode(result), wakeOnFirst });
  }

  /** End the run with an error, and return the dispatch's state. */
  async fail(error: unknown, { retry = false } = {}): Promise<views.DispatchState | undefined> {
    return this.end({ body: encodeError(error), failed: true, retry });
  }

  protected async end(ending: Ending): Promise<views.DispatchState | undefined> {
    const answer = await (this.#execution?.end(ending) ?? this.call(rpc.complete, ending));
    if (answer.late) {
      throw new Stopped(
        "The run had been stopped or lost. Its result is kept as evidence and changed nothing.",
      );
    }
    return views.word(pb.DispatchState, answer.state);
  }

  /** No signal reaches this, and the lease's holder outlasts any outage: what happened must be recorded. */
  #report({ id, attempt }: { id: string; attempt: number }, state: pb.EffectState, output: pb.Body) {
    const request = { token: this.#token, report: { effect: id, attempt, state, output } };
    return this.#line.call(rpc.finishEffect, request, { patienceSeconds: this.#execution && FOREVER });
  }
}
