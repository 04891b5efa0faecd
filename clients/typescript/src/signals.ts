/** Any number of waits on one signal. With a listener each, Node would warn at the eleventh and slow down. */
export type Signals = readonly (AbortSignal | undefined)[];

type Interrupt = (reason: unknown) => void;

const waits = new WeakMap<AbortSignal, Set<Interrupt>>();

function aborted(this: AbortSignal): void {
  for (const interrupt of waits.get(this) ?? []) interrupt(this.reason);
}

export function listen(signal: AbortSignal, interrupt: Interrupt): void {
  const interrupts = waits.get(signal) ?? new Set();
  if (!interrupts.size) signal.addEventListener("abort", aborted);
  waits.set(signal, interrupts.add(interrupt));
}

export function stopListening(signal: AbortSignal, interrupt: Interrupt): void {
  const interrupts = waits.get(signal);
  if (interrupts?.delete(interrupt) && !interrupts.size) signal.removeEventListener("abort", aborted);
}
