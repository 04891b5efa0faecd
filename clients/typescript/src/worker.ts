/** A worker: handlers for agents, served under one lease after another. */
import { create } from "@bufbuild/protobuf";
import type { Ending } from "./adopted.js";
import { encode } from "./body.js";
import type { Abortable, Fields } from "./caller.js";
import { Retry } from "./errors.js";
import type { Execution } from "./execution.js";
import { newTerms } from "./lease.js";
import type { Line } from "./line.js";
import { refuseUnknown } from "./options.js";
import * as pb from "./proto.js";
import { Run } from "./run.js";
import { failure, Shift } from "./shift.js";
import { underSpan } from "./tracing.js";

/** What it returns is the result. An error fails the dispatch; `Retry` tries it again. */
export type Handler = (run: Run) => unknown;

/** The fields of the proto's `Policy`, which documents each. */
export type Policy = Fields<pb.Policy>;

export interface WorkerOptions {
  /** Runs at once. The default is no limit but each agent's `maxLive`. */
  capacity?: number;
  /** The default is the shortest among its agents' policies. */
  leaseSeconds?: number;
  /** For people. The default is `host:pid`. */
  name?: string;
}

const SHUTTING_DOWN = "Its worker is shutting down.";

export class Worker implements AsyncDisposable {
  readonly #line: Line;
  readonly #options: WorkerOptions;
  readonly #offers: pb.Offer[] = [];
  readonly #handlers = new Map<string, Handler>();
  #shift?: Shift;
  #serving?: Promise<void>;
  #stopping = false;

  constructor(line: Line, options: WorkerOptions) {
    refuseUnknown(options, ["capacity", "leaseSeconds", "name"]);
    this.#line = line;
    this.#options = options;
  }

  /** Declare an agent, with its handler and its policy. */
  agent(name: string, handler: Handler, policy: Policy = {}): this {
    refuseUnknown(policy, Object.keys(pb.PolicySchema.field));
    if (this.#handlers.has(normal(name)))
      throw new TypeError(`This worker already has a handler for "${name}".`);
    const offer = create(pb.OfferSchema, { agent: name, policy });
    this.#handlers.set(normal(name), handler);
    this.#offers.push(offer);
    this.#shift?.lease.renewNow(offer);
    return this;
  }

  /** Serve in the background, once the server knows the agents: `await using _ = await worker.start()`. */
  async start(): Promise<this> {
    await new Promise<void>((resolve, reject) => {
      let opened = false;
      this.#work(() => {
        opened = true;
        resolve();
      }).then(resolve, (error) => {
        if (opened && !this.#line.closed) console.error("turnkeeper: the worker has stopped:", error);
        reject(error);
      });
    });
    return this;
  }

  /** Serve until `stop` is called or the signal aborts. Rejects if the server refuses the worker. */
  async serve({ signal }: Abortable = {}): Promise<void> {
    if (signal?.aborted) return;
    const stop = () => void this.stop().catch(() => {});
    signal?.addEventListener("abort", stop);
    try {
      await this.#work(() => {});
    } finally {
      signal?.removeEventListener("abort", stop);
    }
  }

  /** Interrupt the handlers, wait for them, and release the lease. */
  async stop(): Promise<void> {
    this.#stopping = true;
    this.#shift?.abandon(SHUTTING_DOWN);
    await this.#serving;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #work(opened: () => void): Promise<void> {
    if (this.#shift) throw new TypeError("This worker is already serving.");
    this.#stopping = false;
    this.#serving = this.#workShifts(opened).finally(() => {
      this.#shift = undefined;
    });
    return this.#serving;
  }

  async #workShifts(opened: () => void): Promise<void> {
    const { capacity, leaseSeconds: termSeconds, name: worker } = this.#options;
    for (let first = true; !this.#stopping; first = false) {
      const terms = newTerms({ agents: [...this.#offers], capacity, termSeconds, worker });
      const shift: Shift = new Shift(this.#line, terms, (execution) => void this.#execute(shift, execution));
      this.#shift = shift;
      await shift.open(!first);
      if (!shift.error) opened();
      await shift.over;
      if (!this.#stopping && !shift.error) {
        console.warn(`turnkeeper: the worker stops its runs and takes a new lease. ${shift.reason}`);
      }
      await shift.close(SHUTTING_DOWN);
      if (shift.error) throw shift.error;
    }
  }

  async #execute(shift: Shift, execution: Execution): Promise<void> {
    const { grant, signal } = execution;
    let ending: Ending;
    try {
      await this.#line.fetchBodies(grant, [signal]);
      execution.throwIfStopped();
      const handler = this.#handlers.get(normal(grant.agent)) as Handler;
      execution.begin();
      ending = success(await underSpan(grant.traceparent, () => handler(new Run(execution))));
    } catch (error) {
      const retry = error instanceof Retry;
      if (!signal.aborted && !retry)
        console.error("turnkeeper: run %s of %j failed:", grant.id, grant.agent, error);
      ending = failure(signal.reason ?? error, retry);
    }
    await shift.conclude(execution, ending);
  }
}

function success(result: unknown): Ending {
  try {
    return { body: encode(result) };
  } catch (error) {
    return failure(`The result cannot be stored. ${error}`);
  }
}

/** JavaScript has no case folding. Going through both cases also joins "ß" with "ss". */
function normal(agent: string): string {
  return agent.trim().toLowerCase().toUpperCase().normalize("NFC");
}
