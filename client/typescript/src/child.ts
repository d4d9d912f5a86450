// `spawn`: a command that ends with its caller.

import { constants } from "node:os";
import type { ExecEvent } from "./conversation";
import { BrokerLost, isRefused, onAbort } from "./errors";
import { linkOf } from "./link";
import {
  type SpawnOptions, argvOf, checkSpawn, commandLine, commandOf, endRequest, signalRequest,
} from "./options";
import { type Piped, Process } from "./process";
import { ANSWER_MILLISECONDS, limitStart } from "./start";
import { type Status, signalName, statusOf } from "./status";

type SignalRequest = ReturnType<typeof signalRequest>;

const { SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM } = constants.signals;
/** These withdraw a command that has not started. Any other waits for it. */
const WITHDRAWING = [SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGTERM];
const BROKEN_PIPE_MILLISECONDS = 500;

export class ChildProcess extends Process {
  readonly spawnfile: string;
  readonly spawnargs: string[];
  /** @internal */
  timedOut = false;
  readonly #terminal: boolean;
  readonly #timeout: number | undefined;
  readonly #endRequest: SignalRequest;
  readonly #endStartLimit: () => void;
  readonly #early: SignalRequest[] = [];
  #withdrawnBy: number | undefined;
  /** Whether the signal that was to end it found it running. */
  #ending: Promise<boolean> | undefined;
  #pipeBrokenAt: number | undefined;

  /** @internal */
  constructor(words: string[], options: SpawnOptions) {
    const argv = argvOf(words, options);
    super(linkOf(options.client), { start: commandOf(argv, options) }, options.stdio);
    this.spawnfile = argv[0] ?? "";
    this.spawnargs = argv;
    this.#terminal = Boolean(options.terminal);
    this.#timeout = options.timeout;
    this.#endRequest = endRequest(options);
    this.#endStartLimit = limitStart(this.link, options, (error) => this.call.cancel(error));
    this.cleanups.push(this.#endStartLimit, onAbort(options.signal, (error) => {
      if (this.end()) this.report(error);
    }));
  }

  /** @internal Ends its whole tree. Returns false if it has ended already. */
  end(): boolean {
    if (this.over || this.exited) return false;
    this.killed = true;
    if (!this.started) {
      this.#withdraw(this.#endRequest.signal);
      return true;
    }
    const request = { ...this.#endRequest, spawnId: this.started.spawnId };
    this.#ending ??= this.link.call("Signal", request, ANSWER_MILLISECONDS).then(
      () => true,
      (error: unknown) => {
        if (isRefused(error, "UNKNOWN_SPAWN")) return false;
        // The broker ends the command when it sees this.
        this.call.cancel(error as Error);
        return true;
      });
    return true;
  }

  /** @internal */
  protected mayHaveTerminal(): boolean {
    return this.#terminal;
  }

  /** @internal */
  protected release(): Promise<unknown> {
    return Promise.resolve(this.end());
  }

  /** @internal */
  protected signal(request: SignalRequest): void {
    if (this.started) this.deliver(this.started.spawnId, request);
    else if (WITHDRAWING.includes(request.signal)) this.#withdraw(request.signal);
    else this.#early.push(request);
  }

  /** @internal */
  protected override hear(event: ExecEvent): void {
    if (this.#withdrawnBy) return;
    if (event.started) {
      this.#endStartLimit();
      for (const request of this.#early) this.deliver(event.started.spawnId, request);
      const expire = () => this.timedOut = this.end();
      const timer = this.#timeout ? setTimeout(expire, this.#timeout) : undefined;
      this.cleanups.push(() => clearTimeout(timer));
    }
    const output = event.stdout ? this.outputs[0] : event.stderr && this.outputs[1];
    if (output?.destroyed) this.#breakPipe();
    super.hear(event);
  }

  /** @internal */
  protected async outcome(failure?: Error): Promise<Status | Error> {
    if (this.exited) {
      return statusOf(this.exited, await this.#ending ? this.#endRequest.signal : undefined);
    }
    if (this.#withdrawnBy) return { code: null, signal: signalName(this.#withdrawnBy) };
    return failure ?? new BrokerLost("the broker ended the call before the worker ended.");
  }

  // A local child would get SIGPIPE, and then EPIPE. Only the first can be passed on, so one that
  // goes on writing is ended.
  #breakPipe(): void {
    if (this.#pipeBrokenAt === undefined) {
      this.#pipeBrokenAt = performance.now();
      this.signal(signalRequest("SIGPIPE", {}));
    } else if (performance.now() - this.#pipeBrokenAt > BROKEN_PIPE_MILLISECONDS) {
      this.end();
    }
  }

  #withdraw(signal: number): void {
    this.#withdrawnBy ??= signal;
    this.call.cancel();
  }
}

type PipedOptions = SpawnOptions & { stdio?: "pipe" };

/** As `child_process.spawn`, under a profile. */
export function spawn(command: string, options: PipedOptions): ChildProcess & Piped;
export function spawn(command: string, options: SpawnOptions): ChildProcess;
export function spawn(
  command: string, args: readonly string[], options: PipedOptions): ChildProcess & Piped;
export function spawn(command: string, args: readonly string[], options: SpawnOptions): ChildProcess;
export function spawn(command: string, ...rest: unknown[]): ChildProcess {
  const { words, options } = commandLine(command, rest, checkSpawn);
  return new ChildProcess(words, options as SpawnOptions);
}
