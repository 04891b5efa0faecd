/// <reference lib="esnext.disposable" preserve="true" />
export type { AdoptedRun, EffectOptions } from "./adopted.js";
export { Body } from "./body.js";
export type { Abortable, Caller, EnterOptions, WorkOptions } from "./caller.js";
export type { ConnectOptions } from "./endpoint.js";
export type { EnteredRun } from "./entry.js";
export * from "./errors.js";
export { connect, type Keeper } from "./keeper.js";
export { render, renderMessage, renderOutcome } from "./prompts.js";
export type { Run } from "./run.js";
export type {
  DispatchState,
  Effect,
  EffectRecord,
  EffectState,
  History,
  Hold,
  Message,
  Notice,
  Outcome,
  Provenance,
  Receipt,
} from "./views.js";
export type { Handler, Policy, Worker, WorkerOptions } from "./worker.js";
