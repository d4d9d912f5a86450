// A worker's ending and notices, in Node's terms.

import { constants } from "node:os";
import type { Exited, Notice } from "./messages";

export interface Status {
  code: number | null;
  signal: NodeJS.Signals | null;
}

/** @internal A signal that Node has no name for is written as "SIG40". */
export function signalName(number: number): NodeJS.Signals {
  const named = Object.entries(constants.signals).find(([, value]) => value === number);
  return (named?.[0] ?? `SIG${number}`) as NodeJS.Signals;
}

/** @internal Never 0 for work that was cut short, whatever its trap returned. */
export function statusOf({ exitCode = 0, signal, cause }: Exited, endedBy?: number): Status {
  if (signal !== undefined) return { code: null, signal: signalName(signal) };
  if (exitCode !== 0 || (cause === "CAUSE_FINISHED" && !endedBy)) {
    return { code: exitCode, signal: null };
  }
  return { code: null, signal: signalName(endedBy ?? constants.signals.SIGTERM) };
}

/** @internal For a notice that nobody listens for. A worker chooses the names in it. */
export function warn({ reason, message }: Notice): void {
  const inert = message.replace(/[\p{C}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`);
  process.emitWarning(inert, { type: "SpawndNotice", code: reason });
}
