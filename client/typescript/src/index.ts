// Runs commands through the spawnd broker, as with node:child_process. See docs/typescript.md.

export { type AttachOptions, Attachment, type FollowOptions, attach, follow } from "./attachment";
export { ChildProcess, spawn } from "./child";
export { Client, type ClientOptions } from "./client";
export {
  type DetachOptions, type Ending, type Logs, type WaitOptions, type WriteOptions, detach, logs,
  wait, write,
} from "./detached";
export { AbortError, BrokerLost, type Reason, Refused, isRefused } from "./errors";
export {
  type ExecCallback, type ExecError, type ExecOptions, type ExecPromise, exec, execFile,
} from "./exec-file";
export type * from "./messages";
export type {
  AddedDirectory, CallOptions, CommandOptions, KillOptions, Port, Restriction, Size, SpawnOptions,
  Terminal,
} from "./options";
export type { Piped, ProcessEvents } from "./process";
export type { Status } from "./status";
export type { StdioOptions } from "./stdio";
