// What a call can fail with, beside a TypeError for a bad argument.

import { invalid } from "./checks";

const REASONS = [
  "APPROVAL_REJECTED", "APPROVAL_TIMEOUT", "AUDIT_FAILED", "BACKEND_UNAVAILABLE",
  "CALLER_NOT_ALLOWED", "CANCELLED", "CANNOT_ENFORCE", "CEILING_EXCEEDED", "COMMAND_NOT_ALLOWED",
  "COMMAND_NOT_EXECUTABLE", "COMMAND_NOT_FOUND", "GUARD_FAILED", "HOME_IN_USE",
  "HOST_KEY_NOT_TRUSTED", "INTERNAL", "INVALID_CEILING", "INVALID_POLICY", "INVALID_REQUEST",
  "LIMIT_EXCEEDED", "PORT_NOT_ALLOWED", "PORT_UNAVAILABLE", "PROTECTED_PATH", "REVOKED",
  "SANDBOX_BUSY", "SANDBOX_CHANGED", "SANDBOX_FAILED", "SHUTTING_DOWN", "SOURCE_UNAVAILABLE",
  "START_TIMEOUT", "TAKEN_OVER", "UNKNOWN_CHANNEL", "UNKNOWN_ITEM", "UNKNOWN_PROFILE",
  "UNKNOWN_SANDBOX", "UNKNOWN_SPAWN", "UNSAFE_PATH", "VARIABLE_NOT_ALLOWED", "VARIABLE_REQUIRED",
  "WORKSPACE_NOT_ALLOWED", "WORKSPACE_SHARED",
] as const;

/** Why the broker refused. A newer broker may give others. */
export type Reason = (typeof REASONS)[number];

const SYSTEM_CODES: Partial<Record<Reason, string>> = {
  COMMAND_NOT_FOUND: "ENOENT",
  COMMAND_NOT_EXECUTABLE: "EACCES",
};

/** The broker said no. Act on `reason`, and show the message. */
export class Refused extends Error {
  override readonly name = "Refused";
  /** "ENOENT" or "EACCES" where `child_process` gives those, and otherwise the reason. */
  readonly code: string;

  constructor(readonly reason: Reason, message: string) {
    super(message);
    this.code = SYSTEM_CODES[reason] ?? reason;
  }
}

/** No broker answered, or it went away. A command that was being started may have run. */
export class BrokerLost extends Error {
  override readonly name = "BrokerLost";
  readonly code = "BROKER_LOST";
}

/** The caller's AbortSignal fired. `cause` is its reason. */
export class AbortError extends Error {
  override readonly name = "AbortError";
  readonly code = "ABORT_ERR";

  constructor(cause: unknown) {
    super("The operation was aborted", { cause });
  }
}

/** Whether `error` is a refusal, and if reasons are given, for one of them. */
export function isRefused(error: unknown, ...reasons: Reason[]): error is Refused {
  const unknown = reasons.find((reason) => !REASONS.includes(reason));
  if (unknown !== undefined) throw invalid(`${unknown} is not a reason. See the type Reason.`);
  return error instanceof Refused && (reasons.length === 0 || reasons.includes(error.reason));
}

/** @internal Calls `abort` once, at once if the signal has fired. Returns how to stop listening. */
export function onAbort(signal: AbortSignal | undefined, abort: (error: AbortError) => void) {
  const listener = () => abort(new AbortError(signal?.reason));
  if (signal?.aborted) listener();
  else signal?.addEventListener("abort", listener, { once: true });
  return () => signal?.removeEventListener("abort", listener);
}
