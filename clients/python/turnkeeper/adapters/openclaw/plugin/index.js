// Passes OpenClaw's hooks to the Python process that holds the leases, one JSON line each way.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { abortAgentHarnessRun } from "openclaw/plugin-sdk/agent-harness-runtime";
import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";

// A turn queues for as long as it takes. This is the longest that a timer can be set for.
const QUEUE = { timeoutMs: 2 ** 31 - 1 };
const CALL = { timeoutMs: 60_000 };
const SHARED = Symbol.for("turnkeeper.sidecar");

class Sidecar {
  #child;
  #asked = new Map();
  #serial = 0;
  // Each run that the sidecar has heard of, and the session to abort if it is stopped.
  runs = new Map();

  constructor(folder) {
    this.folder = folder;
  }

  ask(hook, fields) {
    return new Promise((resolve, reject) => {
      this.#child ??= this.#start();
      this.#asked.set(++this.#serial, { resolve, reject });
      this.#child.stdout.ref();
      this.#child.stdin.write(`${JSON.stringify({ id: this.#serial, hook, ...fields })}\n`);
    });
  }

  #start() {
    const { python, environment } = JSON.parse(readFileSync(`${this.folder}/turnkeeper.json`, "utf8"));
    const child = spawn(python, ["-E", "-m", "turnkeeper.adapters.openclaw.sidecar"], {
      cwd: this.folder,
      env: { ...environment, ...process.env },
      stdio: ["pipe", "pipe", "inherit"],
    });
    const lost = (cause) => {
      if (this.#child !== child) return;
      this.#child = undefined;
      const error = new Error(
        `The Turnkeeper plugin's process (${python}) ended, so this did not run: ${cause}. ` +
          "If that happens again, run `turnkeeper adapter install openclaw`.",
      );
      for (const { reject } of this.#asked.values()) reject(error);
      this.#asked.clear();
      for (const run of this.runs.keys()) this.#abort(run); // Nobody renews their leases now.
    };
    child.on("error", (error) => lost(error.message));
    child.on("close", (status, signal) => lost(signal ?? `exit status ${status}`));
    child.stdin.on("error", () => {}); // `close` follows.
    createInterface({ input: child.stdout }).on("line", (line) => this.#hear(JSON.parse(line)));
    child.unref();
    child.stdin.unref();
    return child;
  }

  #hear({ id, result, error, stopped }) {
    if (stopped) return this.#abort(stopped);
    const asked = this.#asked.get(id);
    this.#asked.delete(id);
    // An idle sidecar must not keep a one-off command alive. It ends when its stdin does.
    if (!this.#asked.size) this.#child?.stdout.unref();
    if (error) asked?.reject(new Error(error));
    else asked?.resolve(result ?? undefined);
  }

  #abort(run) {
    const session = this.runs.get(run);
    if (session) abortAgentHarnessRun(session);
  }
}

export default definePluginEntry({
  id: "turnkeeper",
  name: "Turnkeeper",
  description: "One run per agent, one answer per message, and no duplicate subagent.",
  register(api) {
    // OpenClaw registers a plugin again at each reload, and runs outlive that.
    globalThis[SHARED] ??= new Sidecar(api.rootDir);
    const sidecar = globalThis[SHARED];
    const log = (error) => void api.logger.warn(error.message);

    const aboutTurn = (hook, event, ctx) => {
      sidecar.runs.set(ctx.runId, ctx.sessionId);
      const { runId, agentId, sessionKey, sessionId, senderId, channel, inputProvenance } = ctx;
      const turn = { runId, agentId, sessionKey, sessionId, senderId, channel, inputProvenance };
      return sidecar.ask(hook, { ...turn, prompt: event.prompt ?? event.cleanedBody });
    };
    const aboutCall = (hook, { toolName, params, toolCallId, runId }, ctx, more) =>
      sidecar.ask(hook, { toolName, params, toolCallId, runId: runId ?? ctx.runId, ...more });

    const end = (runId, ending) =>
      sidecar.runs.delete(runId) ? sidecar.ask("end", { runId, ending }).catch(log) : undefined;

    // OpenClaw skips a failure in these two, and then meets it again in the gate below.
    api.on("before_agent_reply", (event, ctx) => aboutTurn("claim", event, ctx).catch(log));
    api.on("before_prompt_build", (event, ctx) => aboutTurn("prepare", event, ctx).catch(log), {
      ...QUEUE,
      priority: -1000, // Last, since another plugin may run this same agent to build the prompt.
    });
    api.on(
      "before_agent_run",
      (event, ctx) =>
        aboutTurn("admit", event, ctx).catch(({ message }) => ({
          outcome: "block",
          reason: message,
          message,
        })),
      QUEUE,
    );
    api.on(
      "before_tool_call",
      (event, ctx) =>
        aboutCall("before_tool", event, ctx).catch(({ message }) => ({ block: true, blockReason: message })),
      CALL,
    );
    api.on(
      "after_tool_call",
      (event, ctx) => {
        const result = event.result?.details;
        if (result?.childSessionKey && !sidecar.runs.has(result.runId)) sidecar.runs.set(result.runId, "");
        return aboutCall("after_tool", event, ctx, { result }).catch(log);
      },
      { matcher: ["sessions_send", "sessions_spawn"] },
    );
    api.on("resolve_exec_env", ({ sessionKey }) => sidecar.ask("variables", { sessionKey }));

    // Unlike `agent_end`, this comes once for a run, however many models it tried and however it ended.
    api.agent.events.registerAgentEventSubscription({
      id: "turnkeeper-end",
      streams: ["lifecycle"],
      handle({ runId, data }) {
        if (data.phase === "end" || data.phase === "error") return end(runId, data);
      },
    });
    // For a subagent that is killed before it starts, or that runs outside OpenClaw.
    api.on("subagent_ended", ({ runId, outcome, error, reason }) =>
      end(runId, outcome === "ok" ? { phase: "end" } : { phase: "error", error: error ?? reason }),
    );
  },
});
