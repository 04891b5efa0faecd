/** All that happens under one lease: taking orders, tracking the runs, and giving the lease up. */
import { once } from "node:events";
import type { Ending } from "./adopted.js";
import { encodeError } from "./body.js";
import { isRefused, Refused } from "./errors.js";
import { Execution, IN_DOUBT } from "./execution.js";
import { Lease, type LeaseListener } from "./lease.js";
import { type Line, rpc } from "./line.js";
import type * as pb from "./proto.js";

const RELEASE_PATIENCE_SECONDS = 2;

export function failure(error: unknown, retry = false): Ending {
  return { body: encodeError(error), failed: true, retry };
}

export class Shift implements LeaseListener {
  readonly lease: Lease;
  /** Settles when it takes no more orders. */
  readonly over: Promise<unknown>;
  /** Why the lease was lost, unless that was a doubt. */
  error?: unknown;
  readonly #over = new AbortController();
  readonly #runs = new Map<string, Execution>();
  readonly #abandoned = new Set<string>();
  /** Ended runs that renewals still list. The lease thread is woken for many at once, since that is dear. */
  readonly #unlisting: string[] = [];
  /** Runs that an answer in flight may still grant, each with its number among the cell's endings. */
  readonly #ended = new Map<string, number>();
  /** The cell's endings when the open Poll was sent. */
  #polled = 0;
  #termSeconds = 0;
  #onRenewed = () => {};
  #onRunEnded = () => {};

  /** `begin` is given each new run. Without it, grants are ignored. */
  constructor(
    readonly line: Line,
    readonly terms: pb.Lease,
    readonly begin?: (execution: Execution) => void,
  ) {
    this.lease = new Lease(line, this);
    this.over = once(this.#over.signal, "abort");
  }

  /** Make the lease known to the server, and start to take orders. It may be `over` when this returns. */
  async open(patient = false): Promise<void> {
    this.lease.keep(this.terms, [...this.#runs.keys()], { patient });
    await Promise.race([this.over, new Promise<void>((resolve) => (this.#onRenewed = resolve))]);
    void this.#poll();
  }

  take(grant: pb.Run): Execution {
    const execution = new Execution(this.line, this.lease, grant);
    this.#runs.set(grant.id, execution);
    return execution;
  }

  /** Tell the server how the user's code ended, unless the code has, and forget the run. Never rejects. */
  async conclude(execution: Execution, ending: Ending): Promise<void> {
    const { id } = execution.grant;
    try {
      if (await execution.ending?.catch(() => {})) return;
      await execution.end(ending).catch((error) => {
        if (!(error instanceof Refused) || isRefused(error, "STALE_TOKEN", "BAD_TOKEN")) throw error;
        return execution.end(failure(`The server refused the result. ${error.message}`));
      });
    } catch (error) {
      if (isRefused(error, "STALE_TOKEN", "BAD_TOKEN")) return;
      // While this lease lasts the server would grant the run again, as if the grant had been lost.
      this.#abandoned.add(id);
      this.abandon(execution.abandoned ? IN_DOUBT : `Run ${id} could not be completed: ${error}`);
    } finally {
      this.#runs.delete(id);
      this.#remember(id);
      if (!this.#abandoned.has(id) && this.#unlisting.push(id) === 1) {
        setImmediate(() => this.lease.list("runs", this.#unlisting.splice(0), false));
      }
      execution.forgetSteers([...execution.steers.keys()]);
      this.#onRunEnded();
    }
  }

  /** Take no more orders, and interrupt every handler. */
  abandon(reason: string): void {
    this.#over.abort(reason);
    for (const execution of this.#runs.values()) execution.stop(reason, true);
  }

  get reason(): string {
    return this.#over.signal.reason;
  }

  /** Wait, for at most a term, until every run has ended; then release the lease. */
  async close(reason: string): Promise<void> {
    this.abandon(reason);
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, Math.max(this.#termSeconds, RELEASE_PATIENCE_SECONDS) * 1000);
      this.#onRunEnded = () => {
        if (this.#runs.size) return;
        clearTimeout(timer);
        resolve();
      };
      this.#onRunEnded();
    });
    this.lease.drop();
    if (this.#runs.size) {
      // A release would say that nothing is executing, and would lose unsent results.
      console.warn(
        `turnkeeper: the lease is left to run out, since these have not ended: ${[...this.#runs.keys()]}`,
      );
    } else if (this.#termSeconds || this.line.reached) {
      const request = { lease: this.terms, runs: [...this.#abandoned], release: true };
      const limits = { patienceSeconds: RELEASE_PATIENCE_SECONDS, timeoutMilliseconds: 2000 };
      await this.line.call(rpc.renew, request, limits).catch(() => {}); // Then it runs out by itself.
    }
  }

  renewed(answer: pb.RenewResponse, endings: number): void {
    this.#termSeconds = answer.termSeconds;
    this.#onRenewed();
    this.#obey(answer.orders);
    const oldestInFlight = Math.min(endings, this.#polled);
    for (const [id, number] of this.#ended) if (number <= oldestInFlight) this.#ended.delete(id);
  }

  lost(error?: unknown): void {
    this.error = error;
    this.abandon(error instanceof Error ? `Its lease is lost: ${error.message}` : IN_DOUBT);
  }

  /** One at a time. More would be no faster, and their answers could reorder a run's steers. */
  async #poll(): Promise<void> {
    const limits = { signals: [this.#over.signal], patienceSeconds: 0 };
    while (!this.#over.signal.aborted && !this.line.closed) {
      this.#polled = this.lease.cell.endings;
      const answer = await this.line.call(rpc.poll, { lease: { id: this.terms.id } }, limits).catch(() => {});
      if (answer && !answer.unknownLease) {
        this.#obey(answer.orders);
      } else if (!this.#over.signal.aborted) {
        this.lease.renewNow(); // The answer may have held a grant, or the server may be a new one.
        await this.line.sleep(100, limits.signals).catch(() => {});
      }
    }
  }

  #obey(orders?: pb.Orders): void {
    if (!orders) return;
    const willing = this.begin && !this.#over.signal.aborted && this.lease.trusted();
    const grants = willing ? orders.runs.filter(({ id }) => !this.#runs.has(id) && !this.#ended.has(id)) : [];
    // Listed before any handler starts, since the first may block this thread.
    this.lease.list(
      "runs",
      grants.map(({ id }) => id),
      true,
    );
    for (const grant of grants) this.begin?.(this.take(grant));
    for (const { run, reason } of orders.stops) {
      const execution = this.#runs.get(run);
      if (execution) execution.stop(reason || "It was told to stop.");
      else this.#remember(run); // The stop may have overtaken its grant.
    }
    for (const { run, message } of orders.steers) if (message) this.#runs.get(run)?.offer(message);
    for (const { run, notice } of orders.notices) {
      const notices = this.#runs.get(run)?.grant.notices;
      if (notice && !notices?.some(({ id }) => id === notice.id)) notices?.push(notice);
    }
  }

  #remember(run: string): void {
    this.#ended.set(run, this.lease.cell.countEnding());
  }
}
