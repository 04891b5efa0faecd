/** What the server answers, with enums as lower-case words, times as dates and bodies that can be read. */
import { Body, type HasBody, withBody } from "./body.js";
import * as pb from "./proto.js";

export type Word<Enum> = Lowercase<Exclude<keyof Enum & string, "UNSPECIFIED">>;
export type DispatchState = Word<typeof pb.DispatchState>;
export type EffectState = Word<typeof pb.EffectState>;

/** The word for an enum's value, or `undefined` if it is unspecified or newer than this client. */
export function word<Enum extends Record<number, string>>(
  names: Enum,
  value: number,
): Word<Enum> | undefined {
  return (value ? names[value]?.toLowerCase() : undefined) as Word<Enum> | undefined;
}

export function enumValue<Enum extends object>(names: Enum, option: string, given?: Word<Enum>): number {
  if (given === undefined) return 0;
  const words = Object.values(names).filter((name) => typeof name === "string" && name !== "UNSPECIFIED");
  const name = String(given).toUpperCase();
  if (words.includes(name)) return names[name as keyof Enum] as number;
  throw new TypeError(`${option} must be one of ${words.join(", ").toLowerCase()}, not "${given}".`);
}

/** The fields of a message, with those in `Changed` replaced. The proto documents each. */
type View<Proto, Changed> = Readonly<Omit<Proto, keyof Changed | "$typeName" | "$unknown"> & Changed>;

export type Hold = View<pb.Hold, { fence: number }>;

export function hold(proto: pb.Hold): Hold {
  return { ...proto, fence: Number(proto.fence) };
}

/** A collision on a target. */
export type Notice = View<pb.Notice, { id: number }>;

/** Who sent a message, and because of what. The server stamps all but the `declared` fields. */
export type Provenance = View<pb.Provenance, { kind?: Word<typeof pb.Origin> }>;

function provenance(proto?: pb.Provenance): Provenance | undefined {
  return proto && { ...proto, kind: word(pb.Origin, proto.kind) };
}

/** A dispatch as its reader gets it. */
export type Message = HasBody &
  View<pb.Message, { body: Body; provenance: Provenance; outcomeState?: DispatchState; proto: pb.Message }>;

export function message(proto: pb.Message): Message {
  return readable(proto, {
    provenance: provenance(proto.provenance),
    outcomeState: word(pb.DispatchState, proto.outcomeState),
  }) as Message;
}

/** What the log knows of one outside mutation. */
export type EffectRecord = View<
  pb.Effect,
  { state?: EffectState; output: Body; begunAt?: Date; endedAt?: Date }
>;

export function effectRecord(proto: pb.Effect): EffectRecord {
  return {
    ...proto,
    state: word(pb.EffectState, proto.state),
    output: new Body(proto.output),
    begunAt: date(proto.begunAt),
    endedAt: date(proto.endedAt),
  };
}

/** How a dispatch ended. Its body is the result, or the error. */
export type Outcome = HasBody &
  View<
    pb.Outcome,
    {
      body: Body;
      state?: DispatchState;
      provenance?: Provenance;
      reports: Message[];
      effects: EffectRecord[];
      proto: pb.Outcome;
    }
  >;

export function outcome(proto: pb.Outcome): Outcome {
  return readable(proto, {
    state: word(pb.DispatchState, proto.state),
    provenance: provenance(proto.provenance),
    reports: proto.reports.map(message),
    effects: proto.effects.map(effectRecord),
  }) as Outcome;
}

/** What has become of a message so far. A receipt is never an answer: only its `outcome` is. */
export type Receipt = View<
  pb.Receipt,
  {
    state?: DispatchState;
    path?: Word<typeof pb.Path>;
    fold?: Word<typeof pb.Fold>;
    outcome?: Outcome;
    holds: Hold[];
    storedAt?: Date;
    deliveredAt?: Date;
    consumedAt?: Date;
    answeredAt?: Date;
  }
>;

export function receipt(proto: pb.Receipt): Receipt {
  return {
    ...proto,
    state: word(pb.DispatchState, proto.state),
    path: word(pb.Path, proto.path),
    fold: word(pb.Fold, proto.fold),
    outcome: proto.outcome && outcome(proto.outcome),
    holds: proto.holds.map(hold),
    storedAt: date(proto.storedAt),
    deliveredAt: date(proto.deliveredAt),
    consumedAt: date(proto.consumedAt),
    answeredAt: date(proto.answeredAt),
  };
}

/** What earlier runs of a dispatch did. */
export interface History {
  readonly steers: Message[];
  readonly calls: Receipt[];
  readonly effects: EffectRecord[];
}

export function history(proto?: pb.History): History {
  return {
    steers: proto?.steers.map(message) ?? [],
    calls: proto?.calls.map(receipt) ?? [],
    effects: proto?.effects.map(effectRecord) ?? [],
  };
}

/** The server's answer to the intent to mutate something. */
export interface Effect {
  readonly verdict?: Word<typeof pb.Verdict>;
  readonly id: string;
  readonly attempt: number;
  /** The same for every try. Pass it on to the resource. */
  readonly idempotencyKey: string;
  /** The run's fence on the effect's target, or 0 without one. */
  readonly fence: number;
  /** With `done`: the stored result. With `unknown`: whatever was reported. */
  readonly output: Body;
  /** With `in_flight` and `unknown`: what to do next. */
  readonly message: string;
}

export function effect(proto: pb.BeginEffectResponse): Effect {
  return {
    verdict: word(pb.Verdict, proto.verdict),
    id: proto.effect,
    attempt: proto.attempt,
    idempotencyKey: proto.idempotencyKey,
    fence: Number(proto.hold?.fence ?? 0),
    output: new Body(proto.output),
    message: proto.message,
  };
}

/** A dispatch's id, or anything that has one. */
export type DispatchLike = string | { readonly dispatch: string };

export function dispatchId(subject: DispatchLike): string {
  return typeof subject === "string" ? subject : subject.dispatch;
}

const Readable = withBody(class {});

/** `proto` is not enumerable, since its big integers would break `JSON.stringify`. */
function readable(proto: pb.Message | pb.Outcome, changed: object): HasBody {
  const view = Object.assign(new Readable(), proto, changed, { body: new Body(proto.body) });
  return Object.defineProperty(view, "proto", { value: proto });
}

function date(microseconds: bigint): Date | undefined {
  return microseconds ? new Date(Number(microseconds) / 1000) : undefined;
}
