// Spawns that outlive their caller: starting one, and the calls that need only its id.

import { type FollowOptions, checkFollow } from "./attachment";
import * as check from "./checks";
import { Conversation, type ExecEvent, type ExecRequestInit } from "./conversation";
import { AbortError, BrokerLost, isRefused, onAbort } from "./errors";
import { linkOf } from "./link";
import type { Approval, Denied, Exited, Notice, Started } from "./messages";
import {
  ADVICE, CALL_FIELDS, COMMAND_FIELDS, type CallOptions, type CommandOptions, DEFAULT_GRACE, argvOf,
  commandLine, commandOf, duration, endRequest,
} from "./options";
import { PATIENCE } from "./socket";
import { ANSWER_MILLISECONDS, limitStart } from "./start";
import { type Status, statusOf } from "./status";
import { checkStdio, entriesOf, modesOf } from "./stdio";
import { PIECE_BYTES } from "./streams";

type Kept = "pipe" | "ignore";

export interface DetachOptions extends CommandOptions {
  /** Default: the outputs are kept, and there is input only with a terminal. */
  stdio?: Kept | readonly [Kept?, Kept?, (Kept | "stdout")?];
  /** Called if the command needs approval to start. */
  onWaiting?: (approval: Approval) => void;
}

export interface WaitOptions extends CallOptions {
  /** Whether the broker then forgets the spawn and its output. Default: true. */
  forget?: boolean;
}

export interface WriteOptions extends CallOptions {
  /** Then close the input for good. A terminal gets its end-of-file key. */
  closeStdin?: boolean;
}

export interface Ending extends Status {
  exited: Exited;
  /** Both are empty with `forget: false`. `logs` has them. */
  denied: Denied[];
  notices: Notice[];
}

export interface Logs {
  stdout: Buffer;
  stderr: Buffer;
  /** How many bytes are no longer kept. */
  dropped: number;
  /** Where to go on from. */
  offset: number;
  denied: Denied[];
  notices: Notice[];
  /** Set if the worker has ended. */
  exited: Exited | undefined;
}

const checkDetach = check.shape<DetachOptions>({
  ...COMMAND_FIELDS,
  onWaiting: check.callback,
  stdio: (value, name) => {
    checkStdio(value, name);
    if (Object.values(entriesOf(value as Kept)).some((entry) => typeof entry !== "string")) {
      throw check.invalid("a detached command cannot use a stream of yours. Attach to it.");
    }
  },
}, ["profile"], { ...ADVICE, killSignal: "The broker sends SIGTERM, or with grace 0, SIGKILL." });
const checkWrite = check.shape<WriteOptions>({ ...CALL_FIELDS, closeStdin: check.flag });
const checkWait = check.shape<WaitOptions>({ ...CALL_FIELDS, forget: check.flag });

/** Starts a command that outlives this process. Its `spawnId` is all that a later one needs. */
export function detach(command: string, options: DetachOptions): Promise<Started>;
export function detach(
  command: string, args: readonly string[], options: DetachOptions): Promise<Started>;
export async function detach(command: string, ...rest: unknown[]): Promise<Started> {
  const line = commandLine(command, rest, checkDetach);
  const options = line.options as DetachOptions;
  if (options.signal?.aborted) throw new AbortError(options.signal.reason);
  const start = commandOf(argvOf(line.words, options), options);
  if (!options.stdio && !options.terminal) start.stdio = modesOf(["ignore"], false);
  start.detach = true;
  start.timeout = options.timeout ? duration(options.timeout) : null;

  const link = linkOf(options.client);
  let started: Started | undefined;
  const call = new Conversation(link, { start }, (event) => {
    started ??= event.started ?? undefined;
    if (event.waiting) options.onWaiting?.(event.waiting);
  });
  let unwanted: Error | undefined;
  let timer: NodeJS.Timeout | undefined;
  const giveUp = (error: Error) => {
    if (unwanted) return;
    unwanted = error;
    call.withdraw();
    timer = setTimeout(() => call.cancel(), ANSWER_MILLISECONDS);
  };
  const release = () => {
    giveUp(new BrokerLost("the client was closed."));
    return settled;
  };
  const cleanups = [limitStart(link, options, giveUp), onAbort(options.signal, giveUp)];
  link.users.add(release);
  const settled = call.ended.then(async (failure) => {
    link.users.delete(release);
    clearTimeout(timer);
    for (const cleanup of cleanups) cleanup();
    if (started && unwanted) await discard(started.spawnId, options).catch(() => undefined);
    return failure;
  });
  const failure = await settled;
  if (started && !unwanted) return started;
  throw unwanted ?? failure ?? new BrokerLost("the broker ended the call before the worker started.");
}

/** Ends a spawn that nobody has the id of, and has the broker forget it. */
async function discard(spawnId: string, options: DetachOptions): Promise<void> {
  const { client, grace = DEFAULT_GRACE } = options;
  await linkOf(client).call("Signal", { ...endRequest(options), spawnId }, ANSWER_MILLISECONDS)
    .catch((error: unknown) => {
      if (!isRefused(error, "UNKNOWN_SPAWN")) throw error;
    });
  await read({ spawnId, mode: "MODE_WAIT" }, { client }, grace + ANSWER_MILLISECONDS);
}

/** Reads one Attach to its end. */
async function read(
  attach: NonNullable<ExecRequestInit["attach"]>, options: CallOptions, limit?: number,
  requests: ExecRequestInit[] = [],
): Promise<Logs> {
  const link = linkOf(options.client);
  const events: ExecEvent[] = [];
  const call = new Conversation(link, { attach }, (event) => events.push(event));
  for (const request of requests) call.send(request);
  const lose = (why: string) => Promise.resolve(new BrokerLost(why)).then((e) => call.cancel(e));
  const release = () => lose("the client was closed.");
  const timer = limit && setTimeout(() => void lose("the broker did not answer in time."), limit);
  const stopListening = onAbort(options.signal, (error) => call.cancel(error));
  link.users.add(release);
  const failure = await call.ended;
  link.users.delete(release);
  stopListening();
  clearTimeout(timer);
  if (failure) throw failure;
  return {
    stdout: Buffer.concat(events.flatMap(({ stdout }) => stdout ?? [])),
    stderr: Buffer.concat(events.flatMap(({ stderr }) => stderr ?? [])),
    dropped: events.reduce((sum, { dropped }) => sum + (dropped?.bytes ?? 0), 0),
    offset: events.reduce((most, { offset }) => Math.max(most, offset), Number(attach.offset ?? 0)),
    denied: events.flatMap(({ denied }) => denied ?? []),
    notices: events.flatMap(({ notice }) => notice ?? []),
    exited: events.at(-1)?.exited ?? undefined,
  };
}

/** The output that is kept now: the last 4 MiB. */
export async function logs(spawnId: string, options: FollowOptions = {}): Promise<Logs> {
  check.word(spawnId, "spawnId");
  checkFollow(options, "options");
  return read({ spawnId, mode: "MODE_LOGS", offset: options.offset }, options, PATIENCE);
}

/** Sends input without attaching, and returns once the broker has passed it on. */
export async function write(
  spawnId: string, data: string | Uint8Array, options: WriteOptions = {},
): Promise<void> {
  check.word(spawnId, "spawnId");
  if (!(data instanceof Uint8Array)) check.text(data, "data");
  checkWrite(options, "options");
  const bytes = Buffer.from(data);
  const requests: ExecRequestInit[] = [];
  for (let from = 0; from < bytes.length; from += PIECE_BYTES) {
    requests.push({ stdin: bytes.subarray(from, from + PIECE_BYTES) });
  }
  if (options.closeStdin) requests.push({ closeStdin: true });
  requests.push({ leave: true });
  const { notices } = await read({ spawnId, mode: "MODE_INPUT" }, options, undefined, requests);
  // Its only notice is that the input is closed.
  if (notices[0]) throw Object.assign(new Error(notices[0].message), { code: "EPIPE" });
}

/** Waits for a detached spawn to end. An abort leaves it running. */
export async function wait(spawnId: string, options: WaitOptions = {}): Promise<Ending> {
  check.word(spawnId, "spawnId");
  checkWait(options, "options");
  // Not MODE_WAIT yet: an Exited that crossed an abort would be lost for good.
  const seen = await read({ spawnId, mode: "MODE_FOLLOW", offset: Number.MAX_SAFE_INTEGER }, options);
  const { exited } = seen;
  if (!exited) throw new BrokerLost("the broker ended the call before the worker ended.");
  const { denied, notices } = options.forget === false
    ? seen
    : await read({ spawnId, mode: "MODE_WAIT" }, { client: options.client }, ANSWER_MILLISECONDS)
      .catch((error: unknown) => {
        if (error instanceof BrokerLost || isRefused(error, "UNKNOWN_SPAWN")) return seen;
        throw error;
      });
  return { ...statusOf(exited), exited, denied, notices };
}
