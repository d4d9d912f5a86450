// `attach` and `follow`: the streams of a detached spawn.

import { finished } from "node:stream";
import * as check from "./checks";
import type { ExecEvent } from "./conversation";
import { BrokerLost, onAbort } from "./errors";
import { linkOf } from "./link";
import { CALL_FIELDS, type CallOptions, type Size, checkSize, type signalRequest } from "./options";
import { type Piped, Process } from "./process";
import { PATIENCE } from "./socket";
import { type Status, statusOf } from "./status";
import { type StdioOptions, checkStdio, entriesOf } from "./stdio";

export interface FollowOptions extends CallOptions {
  /** Leave out this many bytes of output: the `offset` of an earlier reader. */
  offset?: number;
}

export interface AttachOptions extends FollowOptions {
  /** For a terminal: resize and redraw it, in place of its kept output. */
  screen?: Size;
  stdio?: StdioOptions;
}

const FOLLOW_FIELDS = { ...CALL_FIELDS, offset: check.integer(0, Number.MAX_SAFE_INTEGER) };
/** @internal */
export const checkFollow = check.shape<FollowOptions>(FOLLOW_FIELDS);
const checkAttach =
  check.shape<AttachOptions>({ ...FOLLOW_FIELDS, screen: checkSize, stdio: checkStdio });
const checkDetach = check.shape<{ timeout?: number }>({ timeout: check.milliseconds(1) });

/** However it ends, the worker goes on and the broker keeps the spawn. */
export class Attachment extends Process {
  readonly spawnId: string;
  readonly #readOnly: boolean;
  #left: Promise<void> | undefined;

  /** @internal */
  constructor(spawnId: string, options: AttachOptions, readOnly: boolean) {
    const { offset = 0, screen } = options;
    const attach = {
      spawnId,
      offset,
      mode: readOnly ? "MODE_FOLLOW" as const : undefined,
      screen: screen && { rows: screen.rows, columns: screen.columns },
    };
    super(linkOf(options.client), { attach }, readOnly ? ["ignore"] : options.stdio);
    this.spawnId = spawnId;
    this.#readOnly = readOnly;
    this.received = offset;
    this.cleanups.push(onAbort(options.signal, (error) => this.call.cancel(error)));
  }

  /** Where a later reader can go on, and miss nothing that you have not read. */
  get offset(): number {
    return Math.min(this.received, ...this.outputs.map((output) => output?.unreadFrom ?? Infinity));
  }

  /** Leaves once the worker has been given your input, or fails after `timeout` milliseconds. */
  async detach(options: { timeout?: number } = {}): Promise<void> {
    checkDetach(options, "options");
    return this.#left ??= this.#leave(options.timeout ?? PATIENCE);
  }

  async #leave(timeout: number): Promise<void> {
    if (this.over) return;
    this.leaving = true;
    const leave = () => this.call.send({ leave: true });
    if (!this.input) leave();
    else if (this.input.writable) this.input.write(Buffer.alloc(0), leave);
    else finished(this.input, leave);
    this.call.hold(false);
    const timer = setTimeout(() => this.call.cancel(Object.assign(
      new Error("the worker did not take all of its input in time. It is still running."),
      { code: "ETIMEDOUT" })), timeout);
    const failure = await this.call.ended;
    clearTimeout(timer);
    if (failure) throw failure;
  }

  /** @internal */
  protected mayHaveTerminal(): boolean {
    if (this.#readOnly) throw check.invalid("follow() only reads. To resize, use attach().");
    return this.started?.terminal ?? true;
  }

  /** @internal */
  protected release(): Promise<unknown> {
    return this.detach();
  }

  /** @internal */
  protected signal(request: ReturnType<typeof signalRequest>): void {
    this.deliver(this.spawnId, request);
  }

  /** @internal */
  protected override hear(event: ExecEvent): void {
    // What comes now stays with the broker, for the next reader.
    if (!this.leaving || event.started || event.notice?.reason === "INPUT_DROPPED") {
      super.hear(event);
    }
  }

  /** @internal */
  protected outcome(failure?: Error): Promise<Status | Error | undefined> {
    if (this.exited) return Promise.resolve(statusOf(this.exited));
    return Promise.resolve(this.leaving
      ? undefined // `detach` gives any failure.
      : failure ?? new BrokerLost("the broker ended the call before the worker ended."));
  }
}

/** Joins a detached spawn: its kept output, what follows, and its input. It takes over. */
export function attach(
  spawnId: string, options?: AttachOptions & { stdio?: "pipe" }): Attachment & Piped;
export function attach(spawnId: string, options: AttachOptions): Attachment;
export function attach(spawnId: string, options: AttachOptions = {}): Attachment {
  check.word(spawnId, "spawnId");
  checkAttach(options, "options");
  if (entriesOf(options.stdio).error === "stdout") {
    throw check.invalid("only detach() can merge the outputs. Give it that stdio.");
  }
  return new Attachment(spawnId, options, false);
}

/** As `attach` with no input. It disturbs no other reader, and the worker never waits for it. */
export function follow(
  spawnId: string, options: FollowOptions = {}): Attachment & Omit<Piped, "stdin"> {
  check.word(spawnId, "spawnId");
  checkFollow(options, "options");
  return new Attachment(spawnId, options, true) as Attachment & Piped;
}
