// A worker's standard streams, on top of its call.

import { Readable, Writable, pipeline } from "node:stream";
import type { Conversation } from "./conversation";

export const PIECE_BYTES = 256 << 10;
/**
 * Both outputs share the call, so a full one stops the other. This is more than the kernel and Node
 * hold for a local child, so a program that leaves one unread is stopped no sooner than there.
 */
const OUTPUT_BYTES = 512 << 10;

export class Input extends Writable {
  readonly #call: Conversation;
  #closesWhenDestroyed: boolean;
  #written: ((error?: Error) => void) | undefined;

  constructor(call: Conversation, closesWhenDestroyed: boolean) {
    super({ highWaterMark: 64 << 10 });
    this.#call = call;
    this.#closesWhenDestroyed = closesWhenDestroyed;
  }

  override _writev(chunks: { chunk: Buffer }[], done: (error?: Error) => void): void {
    const buffers = chunks.map(({ chunk }) => chunk);
    this.#written = done;
    this.#send((buffers.length === 1 ? buffers[0] : undefined) ?? Buffer.concat(buffers));
  }

  override _final(done: () => void): void {
    this.#closesWhenDestroyed = false;
    this.#call.send({ closeStdin: true });
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    if (this.#closesWhenDestroyed) this.#call.send({ closeStdin: true });
    this.#settle(Object.assign(new Error("write EPIPE"), { code: "EPIPE" }));
    done(error);
  }

  #send(bytes: Buffer): void {
    if (bytes.length === 0 || this.destroyed) this.#settle();
    else this.#call.send({ stdin: bytes.subarray(0, PIECE_BYTES) },
      () => this.#send(bytes.subarray(PIECE_BYTES)));
  }

  #settle(error?: Error): void {
    const written = this.#written;
    this.#written = undefined;
    written?.(error);
  }
}

export class Output extends Readable {
  readonly #wanted: () => void;
  #full = false;
  #relayed: Promise<unknown> | undefined;
  #unreadFrom = 0;
  #discarded = false;

  /** `wanted` is called when it may no longer be full. */
  constructor(wanted: () => void) {
    super({ highWaterMark: OUTPUT_BYTES });
    this.#wanted = wanted;
  }

  get full(): boolean {
    return this.#full && !this.destroyed;
  }

  /** An offset in the worker's output, before which all of this stream has been read. */
  get unreadFrom(): number {
    return this.readableLength > 0 || this.#discarded ? this.#unreadFrom : Infinity;
  }

  add(bytes: Buffer, offset: number): void {
    if (this.readableLength === 0) this.#unreadFrom = offset;
    this.#full = !this.push(bytes);
  }

  /** Unlike `pipe`, this adds no listener to `sink`, which many workers may share. */
  relay(sink: Writable): void {
    const writer = new Writable({ write: (bytes, _, done) => sink.write(bytes, done) });
    // The sink's owner hears of its errors.
    this.#relayed = new Promise((resolve) => pipeline(this, writer, resolve));
  }

  /** Ends it, and waits for its reader if it has one. If not, its data stays for a late one. */
  async finish(): Promise<unknown> {
    this.push(null);
    if (this.#relayed ?? this.closed) return this.#relayed;
    const heard = (...events: string[]) => events.some((event) => this.listenerCount(event) > 0);
    if (this.readableLength > 0 && !heard("data", "readable")) {
      if (!heard("end", "close")) return;
      this.#discarded = true;
    }
    // As `child_process` does, since a reader that has paused may never come back.
    this.resume();
    return new Promise((resolve) => this.once("close", resolve));
  }

  override _read(): void {
    this.#full = false;
    this.#wanted();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#wanted();
    done(error);
  }
}
