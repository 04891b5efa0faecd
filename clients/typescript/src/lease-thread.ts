/** The thread that renews a connection's leases, so that a blocked event loop does not lose them. */
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { isRefused, Refused } from "./errors.js";
import type { Instruction, Keeping, News } from "./lease.js";
import { LeaseCell, now } from "./lease-cell.js";
import { backoff, FOREVER, Line, rpc } from "./line.js";

/** The share of a term that is kept back for clock drift and for stopping handlers. */
const MARGIN = 0.2;

const port = parentPort as MessagePort;
const line = new Line(workerData);
const renewers = new Map<number, Renewer>();

class Renewer {
  readonly listed = { runs: new Set<string>(), steers: new Set<string>() };
  readonly dropped = new AbortController();
  hurry = new AbortController();

  constructor(
    readonly handle: number,
    readonly keeping: Keeping,
  ) {}

  /** Keep an Enter's place in the queue. Nothing executes yet, so there is nothing to doubt. */
  async keepPlace(): Promise<void> {
    for (let pause = 50; ; ) {
      await line.sleep(pause, [this.dropped.signal]);
      pause = await this.#renew(10_000).then(
        (answer) => (answer.termSeconds * 1000) / 3,
        () => 250,
      );
    }
  }

  /** Returns when the lease has come into doubt. */
  async keepTrusted(): Promise<void> {
    const cell = new LeaseCell(this.keeping.slots);
    const { patienceSeconds, connectTimeoutSeconds, addresses } = line.endpoint;
    const started = performance.now();
    let term = 0;
    for (let failures = 0; ; ) {
      this.hurry = new AbortController();
      const [sent, endings, left] = [now(), cell.endings, term ? cell.millisecondsLeft() : 30_000];
      if (left <= 0) return;
      try {
        // Half, so that a hung connection leaves time to try another address.
        const answer = await this.#renew(addresses.length > 1 ? Math.max(left / 2, 50) : left);
        if (term && cell.millisecondsLeft() <= 0) return; // Code may have seen the doubt by now.
        [term, failures] = [answer.termSeconds * 1000, 0];
        cell.trust(sent, term * (1 - MARGIN));
        tell({ handle: this.handle, renewed: answer, endings });
      } catch (error) {
        if (!isRefused(error, "UNAVAILABLE", "OVERLOADED") && !(term && isRefused(error, "INTERNAL")))
          throw error;
        const firstPatience = this.keeping.reached || line.reached ? patienceSeconds : connectTimeoutSeconds;
        const patience = term || this.keeping.patient ? FOREVER : firstPatience;
        if (++failures >= addresses.length && performance.now() - started > patience * 1000) throw error;
        const pause = failures < addresses.length ? 0 : backoff(failures);
        await line.sleep(term ? Math.min(pause, Math.max(0, cell.millisecondsLeft())) : pause, [
          this.dropped.signal,
        ]);
        continue;
      }
      const rest = Math.max(0, sent.steady + term / 3 - now().steady);
      await line.sleep(rest, [this.hurry.signal, this.dropped.signal]).catch(() => {});
    }
  }

  #renew(timeoutMilliseconds: number) {
    const request = {
      lease: this.keeping.terms,
      runs: [...this.listed.runs],
      steers: [...this.listed.steers],
    };
    return line.call(rpc.renew, request, {
      signals: [this.dropped.signal],
      patienceSeconds: 0,
      timeoutMilliseconds,
    });
  }
}

function tell(news: News): void {
  port.postMessage(news);
}

async function keep(renewer: Renewer): Promise<void> {
  const { handle, keeping, dropped } = renewer;
  try {
    await (keeping.queued ? renewer.keepPlace() : renewer.keepTrusted());
    tell({ handle, lost: true });
  } catch (error) {
    if (dropped.signal.aborted) return;
    if (!(error instanceof Refused)) throw error;
    tell({ handle, lost: true, refusal: error.proto });
  }
}

port.on("message", (instruction: Instruction) => {
  const { handle } = instruction;
  if ("keep" in instruction) {
    const renewer = new Renewer(handle, instruction.keep);
    renewer.listed.runs = new Set(instruction.runs);
    renewers.set(handle, renewer);
    void keep(renewer);
    return;
  }
  const renewer = renewers.get(handle);
  if (!renewer) return;
  if ("list" in instruction) {
    for (const id of instruction.ids)
      renewer.listed[instruction.list][instruction.present ? "add" : "delete"](id);
  } else if ("drop" in instruction) {
    renewer.dropped.abort();
    renewers.delete(handle);
  } else {
    if (instruction.offer) renewer.keeping.terms.agents.push(instruction.offer);
    renewer.hurry.abort();
  }
});
port.postMessage("ready");
