/** One execution of a dispatch, under this process's lease. */
import { AdoptedRun } from "./adopted.js";
import { type Body, withBody } from "./body.js";
import type { Abortable } from "./caller.js";
import type { Execution } from "./execution.js";
import { render } from "./prompts.js";
import type * as pb from "./proto.js";
import * as views from "./views.js";

export class Run extends withBody(AdoptedRun) {
  readonly id: string;
  readonly dispatch: string;
  readonly agent: string;
  readonly session: string;
  /** 1, then one more for each run that was lost or asked for a retry. */
  readonly attempt: number;
  /** 0, then one more for each time that the dispatch has waited and run again. */
  readonly wake: number;
  readonly traceparent: string;
  /** The dispatch to execute. A wake and a later attempt get the same one again. */
  readonly message: views.Message;
  override readonly body: Body;
  readonly key: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly provenance: views.Provenance;
  /** The outcomes of joined work that no run has read yet, in the order of the calls. */
  readonly outcomes: readonly views.Outcome[];
  readonly history: views.History;
  /** By target, each with its current `fence`. */
  readonly holds: ReadonlyMap<string, views.Hold>;
  /** Aborts, with `Stopped`, when the run is told to stop or its lease is in doubt. Pass it to all slow work. */
  readonly signal: AbortSignal;
  readonly #execution: Execution;

  constructor(execution: Execution) {
    const { line, grant } = execution;
    super(line, grant.token, execution);
    this.#execution = execution;
    this.message = views.message(grant.message as pb.Message);
    this.id = grant.id;
    this.dispatch = this.message.dispatch;
    this.agent = grant.agent;
    this.session = grant.session;
    this.attempt = grant.attempt;
    this.wake = grant.wake;
    this.traceparent = grant.traceparent;
    this.body = this.message.body;
    this.key = this.message.key;
    this.labels = this.message.labels;
    this.provenance = this.message.provenance;
    this.outcomes = grant.outcomes.map(views.outcome);
    this.history = views.history(grant.history);
    this.holds = execution.holds;
    this.signal = execution.signal;
  }

  /** Collisions on targets, including those since the run began. */
  get notices(): views.Notice[] {
    return this.#execution.grant.notices.map((notice) => ({ ...notice, id: Number(notice.id) }));
  }

  /** The message with its origin, earlier attempts, outcomes and notices, for a model to read. */
  get prompt(): string {
    return render(this.#execution.grant);
  }

  /** As `signal.aborted`, but it sees a doubt about the lease even while the event loop is blocked. */
  get stopped(): boolean {
    return this.#execution.stopped();
  }

  /** The messages steered into this run that it has not acknowledged, oldest first. */
  async steers(): Promise<views.Message[]> {
    const open = [...this.#execution.steers.values()].filter((steer) => steer.open);
    return Promise.all(open.map((steer) => this.#show(steer)));
  }

  /** Wait for a steered message that has not been shown yet. */
  async nextSteer(options?: Abortable): Promise<views.Message> {
    const { line, steers, onSteer } = this.#execution;
    for (;;) {
      this.#execution.throwIfStopped();
      for (const steer of steers.values()) if (steer.open && !steer.shown) return this.#show(steer);
      let wake = () => {};
      try {
        await line.interruptible<void>(this.signals(options), (resolve) => {
          wake = resolve;
          onSteer.add(wake);
          return () => {};
        });
      } finally {
        onSteer.delete(wake);
      }
    }
  }

  async #show(steer: { message: pb.Message; shown: boolean }): Promise<views.Message> {
    steer.shown = true;
    await this.#execution.line.fetchBodies(steer.message, this.signals());
    return views.message(steer.message);
  }
}
