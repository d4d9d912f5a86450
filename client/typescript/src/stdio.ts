// The `stdio` option: what the broker is asked for, and which of the caller's streams are relayed.

import { Readable, Writable } from "node:stream";
import { type Check, invalid } from "./checks";
import type { StdioInit } from "./generated/spawnd/v1/Stdio";

export type StdioName = "pipe" | "ignore" | "inherit";
type Entry<Other> = StdioName | Other | null | undefined;
/** Standard error's "stdout" sends it wherever standard output goes, in order. */
export type StdioOptions =
  | StdioName
  | readonly [Entry<0 | Readable>?, Entry<1 | 2 | Writable>?, Entry<1 | 2 | Writable | "stdout">?];

/** @internal */
export const checkStdio: Check = (value, name) => {
  const list: unknown[] = Array.isArray(value) ? value : [value, value, value];
  if (list.length > 3) {
    throw invalid(`${name} has over three entries. A worker gets only the standard streams.`);
  }
  for (const [index, entry] of list.entries()) {
    const allowed: unknown[] = [undefined, null, "pipe", "ignore", "inherit",
      ...(index === 0 ? [0] : [1, 2]), ...(index === 2 ? ["stdout"] : [])];
    if (allowed.includes(entry) || entry instanceof (index === 0 ? Readable : Writable)) continue;
    throw invalid(`${name}[${index}] must be "pipe", "ignore", "inherit" or a ` +
      `${index === 0 ? "readable" : "writable"} stream. No descriptor of yours enters a sandbox.`);
  }
};

/** @internal With descriptor numbers in place of "inherit". */
export function entriesOf(stdio: StdioOptions = "pipe") {
  const [input, output, error] = typeof stdio === "string" ? [stdio, stdio, stdio] : stdio;
  const entry = <T, N>(given: T, number: N) =>
    given === "inherit" ? number : (given ?? "pipe") as Exclude<NonNullable<T>, "inherit"> | "pipe";
  return {
    input: entry(input, 0 as const),
    output: entry(output, 1 as const),
    error: entry(error, 2 as const),
  };
}

/** @internal */
export function modesOf(stdio: StdioOptions | undefined, terminal: boolean): StdioInit {
  const { input, output, error } = entriesOf(stdio);
  const mode = (entry: unknown) =>
    entry === "ignore" ? "MODE_NULL" : terminal ? "MODE_TERMINAL" : "MODE_PIPE";
  // For two that go to one place, one pipe keeps them in order.
  const merged = error === "stdout" || (error !== "pipe" && error === output);
  return { input: mode(input), output: mode(output), error: merged ? "MODE_STDOUT" : mode(error) };
}
