/** Plain JavaScript has no compiler to catch a misspelt option, and ignoring `if_busy` would change what runs. */
export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`There is no option "${unknown}".`);
}
