/**
 * Turns what a run is handed into text for a model.
 *
 * A header is a line that starts with `[turnkeeper]`. Every line of a body starts with `> `, so no body can
 * forge one. The one exception is a person's message, which comes first and as it is.
 */
import { create } from "@bufbuild/protobuf";
import { Body } from "./body.js";
import * as pb from "./proto.js";
import { word } from "./views.js";

type Section = [header: string, text: string];

const ORIGINS: Partial<Record<number, string>> = {
  [pb.Origin.USER]: "Message from a person",
  [pb.Origin.INTER_SESSION]: "Message from an agent, not from a person",
  [pb.Origin.REPLY]: "Reply from an agent, not from a person",
  [pb.Origin.CHILD_RESULT]: "Result of a child, not from a person",
  [pb.Origin.ANNOUNCE]: "Outcome to announce, not from a person",
};

// biome-ignore lint/suspicious/noControlCharactersInRegex: all that anything might show as a line break
const INNER_BREAKS = /(?:\r\n|\r(?!\n)|[\n\v\f\x1c-\x1e\x85\u2028\u2029])(?!$)/g;
const HIDDEN =
  /[\x7f-\xa0\xad\u061c\u1680\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufeff\ufff9-\ufffb\u{e0000}-\u{e0fff}]/gu;

/** A run's message, history, outcomes and notices. Steers are left to whoever acknowledges them. */
export function render(run: pb.Run): string {
  const first = run.message ?? create(pb.MessageSchema);
  const sections = [
    ...history(run),
    ...run.outcomes.flatMap((each) => outcome(each)),
    ...run.notices.map((notice): Section => ["Notice", notice.message]),
  ];
  if (first.provenance?.kind !== pb.Origin.USER) return join([message(first), ...sections]);
  const said = new Body(first.body).text;
  return sections.length ? `${said}\n\n${join(sections)}` : said;
}

/** One message, such as a steer: a person's as it is, any other under its origin. */
export function renderMessage({ proto }: { proto: pb.Message }): string {
  return proto.provenance?.kind === pb.Origin.USER ? new Body(proto.body).text : join([message(proto)]);
}

/** One outcome with its reports and evidence, such as the answer of a tool that asks another agent. */
export function renderOutcome({ proto }: { proto: pb.Outcome }): string {
  return join(outcome(proto));
}

function message(proto: pb.Message, lead = ""): Section {
  const origin = proto.provenance;
  const known = facts({
    sender: origin?.sourceAgent,
    session: origin?.sourceSession,
    run: origin?.sourceRun,
    dispatch: proto.dispatch,
    key: proto.key,
    state: word(pb.DispatchState, proto.outcomeState),
    declared_channel: origin?.declaredChannel,
    declared_tool: origin?.declaredTool,
  });
  return [`${lead}${ORIGINS[origin?.kind ?? 0] ?? "Message from the system"}:${known}`, text(proto.body)];
}

function outcome(proto: pb.Outcome, lead = ""): Section[] {
  const known = facts({
    agent: proto.agent,
    dispatch: proto.dispatch,
    key: proto.key,
    state: word(pb.DispatchState, proto.state),
    reason: proto.reason,
    effects: proto.effectCount,
    children: proto.childCount,
  });
  return [
    ...proto.reports.map((report) => message(report, `${lead}Report. `)),
    [`${lead}Outcome of work that you asked for:${known}`, text(proto.body)],
  ];
}

function* history(run: pb.Run): Generator<Section> {
  if (run.attempt > 1)
    yield [`This is attempt ${run.attempt}. Do not repeat what an earlier attempt did.`, ""];
  if (run.wake) yield ["You have worked on this message before, and waited. Go on from there.", ""];
  for (const steer of run.history?.steers ?? []) yield message(steer, "Read earlier. ");
  const unread = new Set(run.outcomes.map((each) => each.dispatch));
  for (const { agent, dispatch, state, outcome: read } of run.history?.calls ?? []) {
    if (unread.has(dispatch)) continue;
    if (read) yield* outcome(read, "Read earlier. ");
    else yield [`Sent earlier:${facts({ agent, dispatch, state: word(pb.DispatchState, state) })}`, ""];
  }
  for (const { key, target, state, output } of run.history?.effects ?? []) {
    yield [`Earlier effect:${facts({ key, target, state: word(pb.EffectState, state) })}`, text(output)];
  }
}

/** Names are users' text too. As JSON strings they cannot end their own quotes, or the line. */
function facts(known: Record<string, string | number | undefined>): string {
  return Object.entries(known)
    .map(([name, fact]) => (fact ? ` ${name}=${JSON.stringify(fact)}` : ""))
    .join("")
    .replace(HIDDEN, (found) =>
      found.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
    );
}

function text(body?: pb.Body): string {
  return new Body(body).toString();
}

function join(sections: Section[]): string {
  return sections
    .map(([header, body]) => `[turnkeeper] ${header}\n${body && `> ${body.replace(INNER_BREAKS, "$&> ")}`}`)
    .map((block) => (block.endsWith("\n") ? block : `${block}\n`))
    .join("\n");
}
