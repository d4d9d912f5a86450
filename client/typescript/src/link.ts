// A client's way to its broker: it connects on first use, and again when it finds the broker gone.

import { setImmediate } from "node:timers/promises";
import { is } from "./checks";
import { Connection, type Method, type Reply, type Request } from "./connection";
import { Endings } from "./endings";
import { PATIENCE, findSocket } from "./socket";

export class Link {
  /** How to end each thing that is running on it. */
  readonly users = new Set<() => Promise<unknown>>();
  readonly endings = new Endings(() => this.connect());
  /** How many of its commands have started. */
  starts = 0;
  readonly #socket: string | undefined;
  #connection: Connection | undefined;
  #connecting: Promise<Connection> | undefined;

  constructor(socket?: string) {
    this.#socket = socket;
  }

  connect(): Promise<Connection> {
    return this.#connecting ??= this.#check().finally(() => this.#connecting = undefined);
  }

  async call<M extends Method>(method: M, request: Request<M>, limit = PATIENCE): Promise<Reply<M>> {
    return (await this.connect()).unary(method, request, limit);
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.users].map((end) => end()));
    await this.#connecting?.catch(() => undefined);
    this.#connection?.retire();
  }

  async #check(): Promise<Connection> {
    // Between two turns the loop polls, and so sees a connection that closed while it was busy.
    await setImmediate();
    await setImmediate();
    if (this.#connection?.usable) return this.#connection;
    this.#connection?.retire();
    return this.#connection = new Connection(await findSocket(this.#socket));
  }
}

/** By Client. */
export const links = new WeakMap<object, Link>();
const shared = new Link();

export const checkClient = is("a Client", (value) => links.has(value as object));

export function linkOf(client: object | undefined): Link {
  return (client && links.get(client)) ?? shared;
}
