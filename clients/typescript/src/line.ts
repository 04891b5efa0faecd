/** Calls to whichever server answers, retried for as long as patience lasts. */
import { randomUUID } from "node:crypto";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { MAX_REQUEST_BYTES } from "./batch.js";
import { leftOut } from "./body.js";
import type { Endpoint } from "./endpoint.js";
import { isRefused, Refused, TurnkeeperError } from "./errors.js";
import * as pb from "./proto.js";
import { type Request, Server } from "./server.js";
import { listen, type Signals, stopListening } from "./signals.js";

export const rpc = pb.KeeperService.method;
export const FOREVER = Number.POSITIVE_INFINITY;

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };

export interface Limits {
  signals?: Signals;
  /** In place of the endpoint's. */
  patienceSeconds?: number;
  /** For each try. */
  timeoutMilliseconds?: number;
}

export class Line {
  /** What `close` has to interrupt. Each is called with the reason. */
  readonly onClose = new Set<(reason: unknown) => void>();
  #closed?: TurnkeeperError;
  readonly #servers: Server[];
  #current = 0;
  readonly #idPrefix = randomUUID().replaceAll("-", "").slice(-20);
  #ids = 2 ** 32; // Of one width, so that ids sort by age.

  constructor(readonly endpoint: Endpoint) {
    this.#servers = endpoint.addresses.map((address) => new Server(endpoint, address));
  }

  get reached(): boolean {
    return this.#servers.some((server) => server.reached);
  }

  get closed(): TurnkeeperError | undefined {
    return this.#closed;
  }

  requestId(): string {
    return this.#idPrefix + (this.#ids++).toString(16);
  }

  /** Make a call, and repeat it unchanged for as long as it is unavailable and patience lasts. */
  async call<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    limits: Limits = {},
  ): Promise<MessageShape<O>> {
    const serialized = serialize(method, request);
    let failingSince: number | undefined;
    for (let failures = 1; ; failures++) {
      const index = this.#current;
      try {
        return fromBinary<O>(
          method.output,
          await this.#try(this.#servers[index] as Server, serialized, limits),
        );
      } catch (error) {
        if (!isRefused(error, "UNAVAILABLE", "OVERLOADED")) throw error;
        this.#current = (index + 1) % this.#servers.length;
        failingSince ??= performance.now();
        const { patienceSeconds, connectTimeoutSeconds } = this.endpoint;
        const patience = limits.patienceSeconds ?? (this.reached ? patienceSeconds : connectTimeoutSeconds);
        const asked = error.proto.retryAfterSeconds * 1000;
        const left = failingSince + patience * 1000 - performance.now();
        const addressUntried = failures < this.#servers.length && patience > 0;
        if (!addressUntried && left <= 0) throw error;
        await this.sleep(
          addressUntried ? asked : Math.min(left, Math.max(asked, backoff(failures))),
          limits.signals,
        );
      }
    }
  }

  /** Fill in the bodies that the server left out of `message`. */
  async fetchBodies(message: unknown, signals?: Signals): Promise<void> {
    for (const body of leftOut(message)) {
      try {
        Object.assign(body, (await this.call(rpc.getBody, { ref: body.ref }, { signals })).body);
      } catch (error) {
        if (isRefused(error, "FORBIDDEN")) return; // A reader gets all else, and `Body` says what is missing.
        throw error;
      }
    }
  }

  sleep(milliseconds: number, signals?: Signals): Promise<void> {
    return this.interruptible(signals, (resolve) => {
      const timer = setTimeout(resolve, milliseconds);
      return () => clearTimeout(timer);
    });
  }

  /** A wait that a signal, or `close`, rejects with its reason. `start` returns how to cancel the wait. */
  async interruptible<T>(
    signals: Signals | undefined,
    start: (resolve: (value: T) => void, reject: (reason: unknown) => void) => () => void,
  ): Promise<T> {
    if (this.#closed) throw this.#closed;
    for (const signal of signals ?? []) signal?.throwIfAborted();
    let interrupt = (_reason: unknown) => {};
    try {
      return await new Promise<T>((resolve, reject) => {
        const cancel = start(resolve, reject);
        interrupt = (reason) => {
          reject(reason);
          cancel();
        };
        this.onClose.add(interrupt);
        for (const signal of signals ?? []) if (signal) listen(signal, interrupt);
      });
    } finally {
      this.onClose.delete(interrupt);
      for (const signal of signals ?? []) if (signal) stopListening(signal, interrupt);
    }
  }

  close(): void {
    this.#closed ??= new TurnkeeperError("This connection to Turnkeeper has been closed.");
    for (const interrupt of this.onClose) interrupt(this.#closed);
    this.onClose.clear();
    for (const server of this.#servers) server.close();
  }

  #try(server: Server, request: Request, { signals, timeoutMilliseconds }: Limits): Promise<Buffer> {
    const call = (...more: AbortSignal[]) =>
      this.interruptible<Buffer>([...(signals ?? []), ...more], (resolve, reject) =>
        server.call(request, resolve, reject),
      );
    if (timeoutMilliseconds === undefined) return call();
    const late = new AbortController();
    const timer = setTimeout(() => late.abort(server.unavailable("the call timed out")), timeoutMilliseconds);
    return call(late.signal).finally(() => clearTimeout(timer));
  }
}

/** Milliseconds to pause after this many failures in a row. */
export function backoff(failures: number): number {
  return Math.min(20 * 2 ** failures, 500) * (0.5 + Math.random() / 2);
}

function serialize<I extends DescMessage>(
  method: Method<I, DescMessage>,
  request: MessageInitShape<I>,
): Request {
  let payload: Uint8Array;
  try {
    payload = toBinary<I>(method.input, create<I>(method.input, request));
  } catch (error) {
    throw Refused.of(
      "INVALID",
      `This ${method.name} request cannot be encoded: ${(error as Error).message}.`,
    );
  }
  const { call, token = call?.token } = request as { call?: pb.Call; token?: string };
  if (payload.length <= MAX_REQUEST_BYTES) return { method: method.name, payload, token };
  const size = `This ${method.name} request has ${payload.length} bytes, and the limit is 4 MiB.`;
  throw Refused.of("TOO_LARGE", `${size} Send less in one call.`);
}
