/** Enter: a turn that the caller takes itself, under a lease of its own. */
import type { Ending } from "./adopted.js";
import { NotEntered, Refused } from "./errors.js";
import type { Execution } from "./execution.js";
import { Lease, newTerms } from "./lease.js";
import { type Line, rpc } from "./line.js";
import type * as pb from "./proto.js";
import { Run } from "./run.js";
import { failure, Shift } from "./shift.js";
import type { Signals } from "./signals.js";
import * as views from "./views.js";

/** End it with `complete` or `fail`. Disposal cannot see whether its scope threw, so it never completes. */
export class EnteredRun extends Run implements AsyncDisposable {
  readonly #leave: () => Promise<void>;
  #left?: Promise<void>;

  constructor(execution: Execution, leave: () => Promise<void>) {
    super(execution);
    this.#leave = leave;
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#left ??= this.#leave();
    return this.#left;
  }

  protected override async end(ending: Ending): Promise<views.DispatchState | undefined> {
    try {
      return await super.end(ending);
    } finally {
      await this[Symbol.asyncDispose]();
    }
  }
}

export async function enter(
  line: Line,
  request: Pick<pb.EnterRequest, "work" | "call"> & { child?: boolean },
  termSeconds: number | undefined,
  signals: Signals,
  afterwards: () => Promise<void>,
): Promise<EnteredRun> {
  const terms = newTerms({ termSeconds });
  const place = new Lease(line, { renewed() {}, lost() {} });
  const shift = new Shift(line, terms);
  let answer: pb.EnterResponse;
  try {
    await place.ready;
    place.keep(terms, [], { queued: true });
    answer = await line
      .call(rpc.enter, { ...request, lease: terms }, { signals })
      .finally(() => place.drop());
    if (!answer.run) {
      await line.fetchBodies(answer.receipt, signals);
      throw new NotEntered(views.receipt(answer.receipt as pb.Receipt));
    }
  } catch (error) {
    place.drop();
    // A refusal queued nothing. After anything else, a grant may be on its way.
    if (error instanceof Refused) shift.lease.drop();
    else await shift.close("It was withdrawn.");
    throw error;
  }

  const execution = shift.take(answer.run);
  const leave = async () => {
    const why = execution.signal.reason ?? "Its scope was left without complete() or fail().";
    await shift.conclude(execution, failure(why));
    await shift.close("It has ended.");
    if (!execution.signal.aborted) await afterwards().catch(() => {}); // The caller's next call will say why.
  };
  try {
    // The grant may have been long on its way. A renewal that lists it proves that it is still live.
    await line.interruptible(signals, (resolve, reject) => {
      shift.open().then(resolve, reject);
      return () => {};
    });
    if (shift.error) throw shift.error;
    await line.fetchBodies(answer.run, signals);
    execution.throwIfStopped();
  } catch (error) {
    shift.abandon("It was withdrawn.");
    await leave();
    throw error;
  }
  execution.begin();
  return new EnteredRun(execution, leave);
}
