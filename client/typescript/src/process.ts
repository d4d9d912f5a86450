// What a child and an attachment share: streams, events and signals.

import { EventEmitter } from "node:events";
import { constants } from "node:os";
import { type Readable, type Writable, finished } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { invalid } from "./checks";
import { Conversation, type ExecEvent, type ExecRequestInit } from "./conversation";
import { Refused, isRefused } from "./errors";
import type { Link } from "./link";
import type { Approval, Denied, Exited, Notice, Started } from "./messages";
import { type KillOptions, type Size, checkSize, signalRequest } from "./options";
import { type Status, warn } from "./status";
import { type StdioOptions, entriesOf } from "./stdio";
import { Input, Output } from "./streams";

export interface ProcessEvents {
  /** The command needs this approval before it can start. */
  waiting: [approval: Approval];
  /** It is running, and `pid` and `started` are set. */
  spawn: [];
  denied: [denied: Denied];
  /** With no listener, a notice is a process warning. */
  notice: [notice: Notice];
  /** Only for a detached spawn: this much of its output is no longer kept. */
  dropped: [bytes: number];
  error: [error: Error];
  exit: [code: number | null, signal: NodeJS.Signals | null];
  /** Always last, once the outputs have been read. */
  close: [code: number | null, signal: NodeJS.Signals | null];
}

/** The streams of a process whose `stdio` is the default. */
export interface Piped {
  readonly stdin: Writable;
  readonly stdout: Readable;
  readonly stderr: Readable;
}

const MOST_KEPT_EVENTS = 1000;
/** After so long with a full output, ask whether the worker is still running. */
const STALL_MILLISECONDS = 100;
/** More than a worker that has ended can have left in its pipes and with the broker. */
const LAST_OUTPUT_BYTES = 16 << 20;

export abstract class Process extends EventEmitter<ProcessEvents> {
  readonly stdin: Writable | null;
  readonly stdout: Readable | null;
  readonly stderr: Readable | null;
  readonly stdio: readonly [Writable | null, Readable | null, Readable | null];
  started: Started | undefined;
  exited: Exited | undefined;
  /** Negative if the command was refused or the broker was lost. */
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  killed = false;
  /** The first 1,000 of each. The events have them all. */
  readonly denied: Denied[] = [];
  readonly notices: Notice[] = [];

  /** @internal */
  protected readonly link: Link;
  /** @internal */
  protected readonly call: Conversation;
  /** @internal */
  protected readonly input: Input | undefined;
  /** @internal */
  protected readonly outputs: readonly [Output | undefined, Output | undefined];
  /** @internal What to undo when the call ends. */
  protected readonly cleanups: (() => unknown)[] = [];
  /** @internal The offset of the end of the output that has come. */
  protected received = 0;
  /** @internal */
  protected over = false;
  /** @internal It takes no more output, so there is no reason to hold the call. */
  protected leaving = false;
  #stall: NodeJS.Timeout | undefined;
  #watched = false;
  #allowance = 0;

  /** @internal */
  constructor(link: Link, first: ExecRequestInit, stdio: StdioOptions | undefined) {
    super();
    this.link = link;
    this.call = new Conversation(link, first, (event) => this.hear(event));
    const { input, output, error } = entriesOf(stdio);
    const owned = !first.attach;
    this.input = input === "ignore" ? undefined : new Input(this.call, owned);
    if (typeof input !== "string") this.#feed(input === 0 ? process.stdin : input, owned);
    this.outputs = [this.#output(output), this.#output(error)];
    this.stdin = (input === "pipe" ? this.input : null) ?? null;
    this.stdout = (output === "pipe" ? this.outputs[0] : null) ?? null;
    this.stderr = (error === "pipe" ? this.outputs[1] : null) ?? null;
    this.stdio = [this.stdin, this.stdout, this.stderr];

    const release = () => this.release().then(() => this.call.ended);
    link.users.add(release);
    this.cleanups.push(() => link.users.delete(release), () => clearTimeout(this.#stall));
    void this.call.ended.then((failure) => this.#finish(failure));
  }

  /** For display. Undefined until the "spawn" event, and 0 on another machine. */
  get pid(): number | undefined {
    return this.started?.pid;
  }

  /** Returns false if the worker is known to have ended. Signal 0 only asks that. */
  kill(signal: NodeJS.Signals | number = "SIGTERM", options: KillOptions = {}): boolean {
    const request = signal === 0 ? undefined : signalRequest(signal, options);
    if (this.over || this.exited) return false;
    if (request) {
      this.killed = true;
      this.signal(request);
    }
    return true;
  }

  /** Resizes the terminal, after any input that is on its way. */
  resize(size: Size): void {
    checkSize(size, "size");
    if (!this.mayHaveTerminal()) {
      throw invalid("the worker has no terminal. Start it with the option terminal.");
    }
    if (!this.over) this.call.send({ resize: { rows: size.rows, columns: size.columns } });
  }

  /** @internal */
  protected abstract mayHaveTerminal(): boolean;
  /** @internal Its client is closing. */
  protected abstract release(): Promise<unknown>;
  /** @internal The call has ended. Gives the status, the error, or neither if the worker goes on. */
  protected abstract outcome(failure?: Error): Promise<Status | Error | undefined>;
  /** @internal */
  protected abstract signal(request: ReturnType<typeof signalRequest>): void;

  /** @internal By the Signal call, which never waits behind input. */
  protected deliver(spawnId: string, request: ReturnType<typeof signalRequest>): void {
    this.link.call("Signal", { ...request, spawnId }).catch((error: unknown) => {
      if (!this.over && !isRefused(error, "UNKNOWN_SPAWN")) this.report(error as Error);
    });
  }

  /** @internal Outside any promise, so that with no listener it is an uncaught exception. */
  protected report(error: Error): void {
    process.nextTick(() => this.emit("error", error));
  }

  /** @internal */
  protected hear(event: ExecEvent): void {
    const { started, waiting, denied, notice, dropped, exited } = event;
    const bytes = event.stdout ?? event.stderr;
    if (bytes) {
      const from = this.received;
      this.received = event.offset;
      this.#allowance -= bytes.length;
      const output = this.outputs[event.stdout ? 0 : 1];
      if (!output?.destroyed) output?.add(bytes, from);
      this.#regulate();
    } else if (started) {
      this.started = started;
      this.emit("spawn");
    } else if (waiting) {
      this.emit("waiting", waiting);
    } else if (denied) {
      if (this.denied.length < MOST_KEPT_EVENTS) this.denied.push(denied);
      this.emit("denied", denied);
    } else if (notice) {
      if (this.notices.length < MOST_KEPT_EVENTS) this.notices.push(notice);
      if (!this.emit("notice", notice)) warn(notice);
    } else if (dropped) {
      this.received = event.offset;
      this.emit("dropped", dropped.bytes);
    } else if (exited) {
      this.exited = exited;
      this.#regulate();
    }
  }

  #feed(source: Readable, end: boolean): void {
    const input = this.input as Input;
    source.pipe(input, { end });
    // Unpiping pauses the source, so this process's own input no longer keeps it alive.
    this.cleanups.push(() => source.unpipe(input), finished(source, { writable: false }, (error) => {
      // Ending the input would pass a part of it off as the whole.
      if (error) this.call.cancel(error);
    }));
  }

  #output(entry: ReturnType<typeof entriesOf>["error"]): Output | undefined {
    if (entry === "ignore" || entry === "stdout") return undefined;
    const output = new Output(() => this.#regulate());
    if (entry === "pipe") return output;
    output.relay(entry === 1 ? process.stdout : entry === 2 ? process.stderr : entry);
    return output;
  }

  #regulate(): void {
    const held = !this.over && !this.exited && !this.leaving && this.#allowance <= 0 &&
      this.outputs.some((output) => output?.full);
    this.call.hold(held);
    if (!held) {
      clearTimeout(this.#stall);
      this.#stall = undefined;
    } else if (!this.#watched) {
      this.#stall ??= setTimeout(() => this.#watch(), STALL_MILLISECONDS);
    }
  }

  #watch(): void {
    this.#watched = true;
    let told = false;
    this.cleanups.push(this.link.endings.await(this.started?.spawnId ?? "", () => {
      if (told) return;
      told = true;
      this.#allowance = LAST_OUTPUT_BYTES;
      this.#regulate();
    }));
  }

  async #finish(failure: Error | undefined): Promise<void> {
    this.over = true;
    for (const cleanup of this.cleanups) cleanup();
    this.input?.destroy();
    const outcome = await this.outcome(failure);
    if (outcome instanceof Error) {
      const { EPERM, ENOENT, EACCES } = constants.errno;
      const code = outcome instanceof Refused ? outcome.code : "";
      this.exitCode = -(code === "ENOENT" ? ENOENT : code === "EACCES" ? EACCES : EPERM);
      this.report(outcome);
    } else if (outcome) {
      this.exitCode = outcome.code;
      this.signalCode = outcome.signal;
      process.nextTick(() => this.emit("exit", outcome.code, outcome.signal));
    }
    // Whoever awaits "exit" may yet read the outputs, or await "close".
    await setImmediate();
    await Promise.all(this.outputs.map(async (output) => output?.finish()));
    process.nextTick(() => this.emit("close", this.exitCode, this.signalCode));
  }
}
