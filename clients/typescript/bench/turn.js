/** The guarded turn, speaking the protocol of bench/callers/__init__.py. */
import { createInterface } from "node:readline";
import { connect } from "turnkeeper-client";

const [callers, seconds] = process.argv.slice(2).map(Number);
const BODY = "x".repeat(256);
const agents = Array.from({ length: callers }, (_, caller) => `agent-${process.pid}-${caller}`);
const input = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
let keys = 0;

const keeper = connect();
const worker = keeper.worker({ capacity: callers });
for (const agent of agents) worker.agent(agent, (run) => run.effect("effect", () => "done"));
await worker.start();

async function drive(seconds) {
  const now = () => performance.now() / 1000;
  const [latencies, start] = [[], now()];
  const call = async (agent) => {
    do {
      const before = now();
      const { text } = await keeper.ask(agent, BODY, { key: `key-${keys++}` });
      if (text !== "done") throw new Error(`The reply was ${text}.`);
      latencies.push(now() - before);
    } while (now() - start < seconds);
  };
  await Promise.all(agents.map(call));
  return { latencies, elapsed: now() - start };
}

await drive(0);
await drive(Math.min(1.5, seconds / 2));
console.log();
await input.next();
console.log(JSON.stringify(await drive(seconds)));
await input.next();
await keeper.disconnect();
