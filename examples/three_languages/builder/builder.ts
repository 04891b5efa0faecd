/** The builder: writes a line into the repository and commits it. Its first try is sloppy. */
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "turnkeeper-client";

const repository = process.argv[2];
// This blocks the event loop, and the lease is kept all the same.
const git = (...args: string[]) =>
  execFileSync("git", ["-C", repository, ...args], { encoding: "utf8" }).trim();

await using keeper = connect();
const worker = keeper.worker().agent("builder", (run) => {
  const { line, remarks } = run.json<{ line: string; remarks: string }>();
  const commit = () => {
    writeFileSync(join(repository, "README"), remarks ? `${line}\n` : `${line} \n`);
    git("add", "README");
    git("commit", "--quiet", `--message=${remarks ? "Answer the review" : line}`);
    return git("rev-parse", "HEAD");
  };
  return run.effect("commit", commit, { target: `git:${repository}` });
});

const shutdown = new AbortController();
process.once("SIGTERM", () => shutdown.abort());
await worker.serve({ signal: shutdown.signal });
