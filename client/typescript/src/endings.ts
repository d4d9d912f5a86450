// Learns through Watch that a worker has ended. On the worker's own call that news comes after all
// of its output, so it would never reach a caller who kills a worker without reading it.

import type { Connection } from "./connection";
import type { WatchEvent } from "./messages";

const RETRY_MILLISECONDS = 1000;

interface Waiter {
  spawnId: string;
  ended: () => void;
}

/** One Watch serves all who wait, and ends with the last of them. */
export class Endings {
  readonly #connect: () => Promise<Connection>;
  readonly #waiters = new Set<Waiter>();
  #watch: { cancel?: () => void; running?: Set<string> } | undefined;

  constructor(connect: () => Promise<Connection>) {
    this.#connect = connect;
  }

  /** Returns how to stop waiting. */
  await(spawnId: string, ended: () => void): () => void {
    const waiter = { spawnId, ended };
    this.#waiters.add(waiter);
    if (!this.#watch) void this.#begin();
    this.#tell();
    return () => {
      this.#waiters.delete(waiter);
      if (this.#waiters.size > 0) return;
      this.#watch?.cancel?.();
      this.#watch = undefined;
    };
  }

  async #begin(): Promise<void> {
    const watch: { cancel?: () => void; running?: Set<string> } = this.#watch = {};
    try {
      const connection = await this.#connect();
      if (this.#watch !== watch) return;
      const call = connection.watch();
      watch.cancel = () => call.cancel();
      for await (const event of call as AsyncIterable<WatchEvent>) {
        if (event.current) watch.running = new Set(event.current.spawns.map((s) => s.spawnId));
        if (event.started) watch.running?.add(event.spawnId);
        if (event.exited) watch.running?.delete(event.spawnId);
        if (event.current ?? event.exited) this.#tell();
      }
    } catch {
      // A lost broker fails the workers' own calls too. Any other cause may pass.
    }
    setTimeout(() => {
      if (this.#watch === watch) void this.#begin();
    }, RETRY_MILLISECONDS).unref();
  }

  #tell(): void {
    for (const { spawnId, ended } of this.#waiters) {
      if (this.#watch?.running?.has(spawnId) === false) ended();
    }
  }
}
