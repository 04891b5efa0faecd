/** Everything that the client throws, and the two errors by which user code talks back to it. */
import { create } from "@bufbuild/protobuf";
import * as pb from "./proto.js";
import type { Outcome, Receipt } from "./views.js";

export class TurnkeeperError extends Error {
  override name = this.constructor.name;
}

/** An address, a TLS file or a TURNKEEPER_* variable cannot be used. */
export class BadSettings extends TurnkeeperError {}

/** A `Reason` of the proto, such as `"STALE_TOKEN"`. */
export type Reason = keyof typeof pb.Reason;

/** A call was refused. The message says what to do next. */
export class Refused<R extends Reason = Reason> extends TurnkeeperError {
  readonly reason: R;
  /** The things involved, such as `dispatch`, `target` and `holder`. */
  readonly ids: Readonly<Record<string, string>>;

  /** With `KEY_USED`, `outcome` is how the earlier work ended. */
  constructor(
    readonly proto: pb.Refusal,
    readonly outcome?: Outcome,
  ) {
    super(proto.message);
    this.reason = (pb.Reason[proto.reason] ?? "UNSPECIFIED") as R;
    this.ids = proto.ids;
  }

  static of(reason: Reason, message: string): Refused {
    return new Refused(create(pb.RefusalSchema, { reason: pb.Reason[reason], message }));
  }
}

/** Whether `error` is a refusal for one of these reasons. */
export function isRefused<R extends Reason>(error: unknown, ...reasons: [R, ...R[]]): error is Refused<R> {
  return error instanceof Refused && reasons.includes(error.reason);
}

/** Work that was asked for ended `failed`, `stalled` or `cancelled`. */
export class NotCompleted extends TurnkeeperError {
  constructor(readonly outcome: Outcome) {
    const why = [outcome.reason.replace(/\.$/, ""), outcome.body.toString()].filter(Boolean).join(": ");
    super(`${outcome.dispatch} of ${outcome.agent} ended ${outcome.state}: ${why}`);
  }
}

/** `ask` reached its timeout. The work goes on. */
export class Unanswered extends TurnkeeperError {
  constructor(readonly receipt: Receipt) {
    const why = receipt.blockers.map((blocker) => ` ${blocker.message}`).join("");
    super(`${receipt.dispatch} of ${receipt.agent} is still ${receipt.state}.${why}`);
  }
}

/** `enter` got no run: it folded into other work, or was cancelled while it queued. */
export class NotEntered extends TurnkeeperError {
  constructor(readonly receipt: Receipt) {
    const how = receipt.fold ? `is a duplicate, by ${receipt.fold}, of` : "did not start:";
    super(`This work ${how} ${receipt.dispatch}, which is ${receipt.state}.`);
  }
}

/** The run was told to stop, or its lease is in doubt. */
export class Stopped extends TurnkeeperError {}

/** An earlier try of the effect may have happened. It is not run again until someone resolves it. */
export class EffectUnknown extends TurnkeeperError {
  constructor(
    message: string,
    readonly effect: string,
  ) {
    super(message);
  }
}

/** A body was erased, could not be stored, or has not been fetched. */
export class BodyMissing extends TurnkeeperError {}

/** Throw this in a handler to have the dispatch tried again, if it has an attempt left. */
export class Retry extends Error {
  override name = "Retry";
}

/** Throw this in an effect's action to say that it surely did not happen, so it may be begun again. */
export class NotDone extends Error {
  override name = "NotDone";
}
