/** What both threads must see of a lease at once, in memory that they share. */
const [STEADY_DEADLINE, WALL_DEADLINE, ENDINGS] = [0, 1, 2];

/** In milliseconds. The steady clock stands still while a laptop sleeps, and the wall clock may step back. */
export interface Moment {
  steady: number;
  wall: number;
}

export function now(): Moment {
  return { steady: Number(process.hrtime.bigint() / 1_000_000n), wall: Date.now() };
}

export class LeaseCell {
  constructor(readonly slots = new BigInt64Array(new SharedArrayBuffer(3 * 8))) {}

  trust(from: Moment, milliseconds: number): void {
    Atomics.store(this.slots, STEADY_DEADLINE, BigInt(Math.floor(from.steady + milliseconds)));
    Atomics.store(this.slots, WALL_DEADLINE, BigInt(Math.floor(from.wall + milliseconds)));
  }

  /** By whichever clock leaves less. */
  millisecondsLeft(): number {
    const { steady, wall } = now();
    return Math.min(this.#read(STEADY_DEADLINE) - steady, this.#read(WALL_DEADLINE) - wall);
  }

  /** How many runs have ended. A request that is sent now cannot be granted any of those. */
  get endings(): number {
    return this.#read(ENDINGS);
  }

  countEnding(): number {
    return Number(Atomics.add(this.slots, ENDINGS, 1n)) + 1;
  }

  #read(slot: number): number {
    return Number(Atomics.load(this.slots, slot));
  }
}
