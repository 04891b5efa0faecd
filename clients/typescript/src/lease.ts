/** A lease as the main thread sees it. The renewing is done in `lease-thread.ts`. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { hostname } from "node:os";
import { Worker as Thread } from "node:worker_threads";
import { create } from "@bufbuild/protobuf";
import { Refused, TurnkeeperError } from "./errors.js";
import { LeaseCell } from "./lease-cell.js";
import type { Line } from "./line.js";
import * as pb from "./proto.js";

export interface Keeping {
  terms: pb.Lease;
  slots: BigInt64Array<SharedArrayBuffer>;
  reached: boolean;
  /** Only keep an Enter's place. */
  queued?: boolean;
  /** Wait without end for the first answer. */
  patient?: boolean;
}

export type Instruction = { handle: number } & (
  | { keep: Keeping; runs: string[] }
  | { list: "runs" | "steers"; ids: string[]; present: boolean }
  | { hurry: true; offer?: pb.Offer }
  | { drop: true }
);

export type News = { handle: number } & (
  | { renewed: pb.RenewResponse; endings: number }
  | { lost: true; refusal?: pb.Refusal }
);

export interface LeaseListener {
  /** `endings` is what the cell said when the renewal was sent. */
  renewed(answer: pb.RenewResponse, endings: number): void;
  /** With no error, the lease is in doubt. */
  lost(error?: unknown): void;
}

/** One for each connection, started by its first lease. It keeps the process alive only while it has leases. */
class LeaseThread {
  static readonly #ofLine = new WeakMap<Line, LeaseThread>();
  readonly ready: Promise<unknown>;
  readonly #thread: Thread;
  readonly #listeners = new Map<number, LeaseListener>();
  #handles = 0;

  static of(line: Line): LeaseThread {
    if (line.closed) throw line.closed;
    const thread = LeaseThread.#ofLine.get(line) ?? new LeaseThread(line);
    LeaseThread.#ofLine.set(line, thread);
    return thread;
  }

  private constructor(line: Line) {
    // The program's own flags, such as `--input-type` or a loader, are not meant for this file.
    const options = { workerData: line.endpoint, execArgv: [] };
    this.#thread = new Thread(new URL("./lease-thread.js", import.meta.url), options);
    this.ready = once(this.#thread, "message").then(() => this.#listeners.size || this.#thread.unref());
    this.ready.catch(() => {}); // Each lease learns of the failure through `lost`.
    const end = (error: unknown) => {
      LeaseThread.#ofLine.delete(line);
      for (const listener of this.#listeners.values()) listener.lost(error);
      void this.ready.finally(() => this.#thread.terminate()).catch(() => {});
    };
    line.onClose.add(end);
    this.#thread.on("error", (cause) =>
      end(new TurnkeeperError(`The lease thread failed: ${cause}`, { cause })),
    );
    this.#thread.on("message", (news: News | "ready") => {
      if (news === "ready") return;
      const listener = this.#listeners.get(news.handle);
      if ("lost" in news) listener?.lost(news.refusal && new Refused(news.refusal));
      else listener?.renewed(news.renewed, news.endings);
    });
  }

  add(listener: LeaseListener): number {
    this.#thread.ref();
    this.#listeners.set(++this.#handles, listener);
    return this.#handles;
  }

  tell(instruction: Instruction): void {
    this.#thread.postMessage(instruction);
    if ("drop" in instruction && this.#listeners.delete(instruction.handle) && !this.#listeners.size) {
      this.#thread.unref();
    }
  }
}

export class Lease {
  readonly cell = new LeaseCell();
  readonly #line: Line;
  readonly #thread: LeaseThread;
  readonly #handle: number;
  #doubted = false;

  constructor(line: Line, listener: LeaseListener) {
    this.#line = line;
    this.#thread = LeaseThread.of(line);
    this.#handle = this.#thread.add(listener);
  }

  /** Settles when the thread can renew. */
  get ready(): Promise<unknown> {
    return this.#thread.ready;
  }

  keep(terms: pb.Lease, runs: string[], how: Pick<Keeping, "queued" | "patient">): void {
    const keep = { terms, slots: this.cell.slots, reached: this.#line.reached, ...how };
    this.#thread.tell({ handle: this.#handle, keep, runs });
  }

  /** Ask only once it has been renewed. A doubt is final, since code may have acted on it. */
  trusted(): boolean {
    this.#doubted ||= this.cell.millisecondsLeft() <= 0;
    return !this.#doubted;
  }

  /** Change what renewals list. */
  list(list: "runs" | "steers", ids: string[], present: boolean): void {
    if (ids.length) this.#thread.tell({ handle: this.#handle, list, ids, present });
  }

  renewNow(offer?: pb.Offer): void {
    this.#thread.tell({ handle: this.#handle, hurry: true, offer });
  }

  drop(): void {
    this.#thread.tell({ handle: this.#handle, drop: true });
  }
}

export function newTerms(fields: Partial<Pick<pb.Lease, "agents" | "capacity" | "termSeconds" | "worker">>) {
  const worker = fields.worker || `${hostname()}:${process.pid}`;
  return create(pb.LeaseSchema, { ...fields, id: randomUUID(), worker });
}
