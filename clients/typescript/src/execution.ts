/** What the holder of a lease tracks for one run. `Run` is its public face. */
import { setMaxListeners } from "node:events";
import type { Ending } from "./adopted.js";
import { Stopped } from "./errors.js";
import type { Lease } from "./lease.js";
import { FOREVER, type Line, rpc } from "./line.js";
import type * as pb from "./proto.js";
import * as views from "./views.js";

/** A handler that returns sooner needs no Acknowledge: its Complete says as much. */
const ACKNOWLEDGE_AFTER_MILLISECONDS = 250;

export const IN_DOUBT = "Its lease is in doubt.";

export class Execution {
  readonly holds = new Map<string, views.Hold>();
  /** Each message that was ever steered here, so that a repeat is known. */
  readonly steers = new Map<string, { message: pb.Message; open: boolean; shown: boolean }>();
  readonly onSteer = new Set<() => void>();
  /** It is not to be completed: the lease's release loses it. */
  abandoned = false;
  /** The Complete, from when it is sent. */
  ending?: Promise<pb.CompleteResponse>;
  readonly #stop = new AbortController();
  #slow?: NodeJS.Timeout;
  #acknowledged?: Promise<unknown>;

  constructor(
    readonly line: Line,
    readonly lease: Lease,
    readonly grant: pb.Run,
  ) {
    setMaxListeners(0, this.signal);
    this.hold(grant.holds);
    for (const message of grant.steers) this.offer(message);
  }

  get signal(): AbortSignal {
    return this.#stop.signal;
  }

  /** The user's code starts now. */
  begin(): void {
    this.#slow = setTimeout(() => {
      const request = { token: this.grant.token, dispatches: [this.grant.message?.dispatch ?? ""] };
      // Nothing rests on this but the time that a receipt shows.
      this.#acknowledged = this.line
        .call(rpc.acknowledge, request, { signals: [this.signal] })
        .catch(() => {});
    }, ACKNOWLEDGE_AFTER_MILLISECONDS);
  }

  stop(reason: string, abandon = false): void {
    if (this.signal.aborted || this.ending) return;
    this.abandoned = abandon;
    clearTimeout(this.#slow);
    this.#stop.abort(new Stopped(reason));
  }

  /** Reads the lease itself, since the news of a doubt cannot reach an event loop that is blocked. */
  stopped(): boolean {
    if (!this.lease.trusted()) this.stop(IN_DOUBT, true);
    return this.signal.aborted;
  }

  throwIfStopped(): void {
    if (this.stopped()) throw this.signal.reason;
  }

  hold(holds: pb.Hold[]): void {
    for (const hold of holds) this.holds.set(hold.target, views.hold(hold));
  }

  offer(message: pb.Message): void {
    if (this.steers.has(message.dispatch)) return;
    this.steers.set(message.dispatch, { message, open: true, shown: false });
    this.lease.list("steers", [message.dispatch], true);
    for (const wake of this.onSteer) wake();
  }

  forgetSteers(dispatches: string[]): void {
    for (const dispatch of dispatches) {
      const steer = this.steers.get(dispatch);
      if (steer) steer.open = false;
    }
    this.lease.list("steers", dispatches, false);
  }

  /** Complete, and keep trying until the server has it. */
  async end(ending: Ending): Promise<pb.CompleteResponse> {
    if (this.stopped() && this.abandoned) throw this.signal.reason; // It may be half a result.
    clearTimeout(this.#slow);
    this.ending = (async () => {
      await this.#acknowledged; // If that came second, the log would show a stale token.
      return this.line.call(
        rpc.complete,
        { ...ending, token: this.grant.token },
        { patienceSeconds: FOREVER },
      );
    })();
    try {
      return await this.ending;
    } catch (error) {
      this.ending = undefined;
      throw error;
    }
  }
}
