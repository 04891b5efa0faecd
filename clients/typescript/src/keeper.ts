/** A connection: all of a caller's calls, and workers. */
import { AdoptedRun } from "./adopted.js";
import { Caller } from "./caller.js";
import { type ConnectOptions, checkSecret, resolveEndpoint } from "./endpoint.js";
import { Refused } from "./errors.js";
import { Line } from "./line.js";
import { Worker, type WorkerOptions } from "./worker.js";

/** A connection, for `await using`. It dials at the first call. */
export function connect(options: ConnectOptions | string = {}): Keeper {
  return new Keeper(new Line(resolveEndpoint(typeof options === "string" ? { address: options } : options)));
}

export class Keeper extends Caller implements AsyncDisposable {
  readonly #line: Line;
  readonly #workers: Worker[] = [];

  constructor(line: Line) {
    super(line, line.endpoint.token, undefined, process.env.TRACEPARENT);
    this.#line = line;
  }

  worker(options: WorkerOptions = {}): Worker {
    const worker = new Worker(this.#line, options);
    this.#workers.push(worker);
    return worker;
  }

  /** Act as a run whose lease someone else holds. This makes no call. */
  adopt(token: string): AdoptedRun {
    // With no token, its calls would be made as this key.
    if (!token) throw Refused.of("BAD_TOKEN", "The token is empty. Pass it exactly as the run was given it.");
    checkSecret(token, "token");
    return new AdoptedRun(this.#line, token);
  }

  /** Stop this connection's workers, reject its open calls, and end it. */
  async disconnect(): Promise<void> {
    await Promise.allSettled(this.#workers.map((worker) => worker.stop()));
    this.#line.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.disconnect();
  }
}
