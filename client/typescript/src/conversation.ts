// An Exec or Attach call, from connecting to its status.

import type { ClientDuplexStream, StatusObject } from "@grpc/grpc-js";
import { isRefused } from "./errors";
import type { ExecEvent } from "./generated/spawnd/v1/ExecEvent";
import type { ExecRequestInit } from "./generated/spawnd/v1/ExecRequest";
import { withHints } from "./hints";
import type { Link } from "./link";

export type { ExecEvent, ExecRequestInit };

/** Keys, a resize and the like are sent even while the call is held, which lets some output in. */
const SMALL_REQUEST_BYTES = 4096;
const MOST_BYTES_WHILE_HELD = 8 << 20;

export class Conversation {
  /** Comes after the last event, with the error if the call failed. */
  readonly ended: Promise<Error | undefined>;
  readonly #hear: (event: ExecEvent) => void;
  readonly #outbox: { request: ExecRequestInit; sent?: () => void }[] = [];
  #call: ClientDuplexStream<ExecRequestInit, ExecEvent> | undefined;
  #finish: (error?: Error) => void = () => undefined;
  #started = false;
  #takesRequests = true;
  #over = false;
  #writing = false;
  #held = false;
  #bytesWhileHeld = 0;
  #withdrawn = false;
  #scheduled = false;

  constructor(link: Link, first: ExecRequestInit, hear: (event: ExecEvent) => void) {
    this.#hear = hear;
    this.ended = new Promise((resolve) => {
      this.#finish = (error) => {
        this.#over = true;
        process.nextTick(resolve, error);
      };
    });
    this.#run(link, first).then(() => this.#finish(), this.#finish);
  }

  /** Requests wait for Started. `sent` is never called if the call ends first. */
  send(request: ExecRequestInit, sent?: () => void): void {
    this.#outbox.push({ request, sent });
    this.#schedule();
  }

  /** While it is held, no event is read, and so the worker waits. */
  hold(held: boolean): void {
    if (held === this.#held) return;
    this.#held = held;
    this.#bytesWhileHeld = 0;
    if (!held) this.#call?.resume();
    this.#schedule();
  }

  /**
   * For a command with `detach`. Cancelling could cross its Started, and nobody would have its id. A
   * second message makes the broker refuse it, unless it has started.
   */
  withdraw(): void {
    this.#withdrawn = true;
    if (this.#call) this.send({ leave: true });
    else this.cancel();
  }

  /** Ends the call at once, with this error or none. */
  cancel(error?: Error): void {
    this.#finish(error);
    this.#call?.cancel();
  }

  async #run(link: Link, first: ExecRequestInit): Promise<void> {
    try {
      await this.#attempt(link, first);
    } catch (error) {
      // Nothing has run, and after an upgrade another broker is ready to take the request.
      const wanted = !this.#started && !this.#over && !this.#withdrawn;
      if (!wanted || !isRefused(error, "SHUTTING_DOWN")) throw error;
      this.#call = undefined;
      await link.connect().catch(() => Promise.reject(error));
      await this.#attempt(link, first);
    }
  }

  async #attempt(link: Link, first: ExecRequestInit): Promise<void> {
    const connection = await link.connect();
    if (this.#over) return;
    const call = this.#call = connection.converse(first.attach ? "Attach" : "Exec");
    call.write(first);
    call.on("data", (event: ExecEvent) => {
      if (this.#over) return;
      if (event.started) {
        this.#started = true;
        link.starts++;
        this.#schedule();
      }
      if (event.exited || (event.started && first.start?.detach)) this.#takesRequests = false;
      this.#bytesWhileHeld += (event.stdout ?? event.stderr)?.length ?? 0;
      // Outside gRPC's stack, where a listener's exception would be taken for the call's.
      process.nextTick(this.#hear, event);
    });
    let failure: Error | undefined;
    call.on("error", (status: Error & StatusObject) => {
      failure = connection.failure(status);
      if (first.start) failure = withHints(failure, first.start);
      this.#held = false;
      call.resume();
    });
    await new Promise((resolve) => call.once("end", resolve));
    if (failure) throw failure;
  }

  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      this.#step();
    });
  }

  // If a message is written after the call's status has come, grpc-js drops the events that it has
  // not yet delivered. Between two turns of the loop, a call that is not paused has none of those,
  // so only then is one written. Pausing waits for the same moment, so that input gets its turn.
  #step(): void {
    const call = this.#call;
    if (!call || this.#over || !(this.#started || this.#withdrawn)) return;
    const next = this.#takesRequests && !this.#writing ? this.#outbox[0] : undefined;
    if (call.isPaused()) {
      const isSmall = next && (next.request.stdin?.length ?? 0) <= SMALL_REQUEST_BYTES;
      if (isSmall && this.#bytesWhileHeld < MOST_BYTES_WHILE_HELD) {
        call.resume();
        this.#schedule();
      }
      return;
    }
    if (next) {
      this.#outbox.shift();
      this.#writing = true;
      call.write(next.request, () => {
        this.#writing = false;
        if (next.sent) process.nextTick(next.sent);
        this.#schedule();
      });
    }
    if (this.#held) call.pause();
  }
}
