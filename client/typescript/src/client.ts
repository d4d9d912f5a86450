// The broker's calls that start no command.

import type { StatusObject } from "@grpc/grpc-js";
import * as check from "./checks";
import { onAbort } from "./errors";
import { Link, links } from "./link";
import type {
  Approval, DescribeResponse, GuardResponse, HomesResponse, ListResponse, LoginsResponse,
  ReloadResponse, ShareResponse, WatchEvent,
} from "./messages";
import { type KillOptions, absolute, signalRequest } from "./options";
import { anchored } from "./socket";

export interface ClientOptions {
  /** Default: $SPAWND_SOCKET, else the user's broker, else the system's. */
  socket?: string;
}

/** Checks an options object, and returns it. */
function checked<T extends object>(options: T, fields: Record<keyof T, check.Check>): T {
  check.shape<T>(fields)(options, "options");
  return options;
}

/** The broker takes some empty names for a request to list. */
function named(value: string, name: string): string {
  check.word(value, name);
  return value;
}

/** It connects on first use, and again after its broker's restart. Idle, it keeps no process alive. */
export class Client {
  readonly #link: Link;

  constructor(options: ClientOptions = {}) {
    const { socket } = checked(options, { socket: check.word });
    this.#link = new Link(socket && anchored(socket));
    links.set(this, this.#link);
  }

  /** Ends its running children and watches, leaves its attachments, and disconnects. */
  close(): Promise<void> {
    return this.#link.close();
  }

  /** The effective settings of one profile, or of all. */
  async describe(profile = "", options: { settingsOnly?: boolean } = {}): Promise<DescribeResponse> {
    check.text(profile, "profile");
    const { settingsOnly } = checked(options, { settingsOnly: check.flag });
    return this.#link.call("Describe", { profile, settingsOnly });
  }

  /** The running spawns, finished detached ones, named sandboxes, questions and the broker's status. */
  async list(options: { all?: boolean } = {}): Promise<ListResponse> {
    return this.#link.call("List", { all: checked(options, { all: check.flag }).all });
  }

  /** What is running, and then what happens to the caller's spawns and questions. */
  async *watch(options: { signal?: AbortSignal } = {}): AsyncGenerator<WatchEvent, void> {
    const { signal } = checked(options, { signal: check.abortSignal });
    const connection = await this.#link.connect();
    const call = connection.watch();
    let stopped: { error?: Error } | undefined;
    const stop = (error?: Error) => {
      stopped ??= { error };
      call.cancel();
    };
    const release = () => Promise.resolve(undefined).then(stop);
    const stopListening = onAbort(signal, stop);
    this.#link.users.add(release);
    try {
      yield* call as AsyncIterable<WatchEvent>;
    } catch (error) {
      if (!stopped) throw connection.failure(error as StatusObject);
    } finally {
      this.#link.users.delete(release);
      stopListening();
      call.cancel();
    }
    if (stopped?.error) throw stopped.error;
  }

  async signal(
    spawnId: string, signal: NodeJS.Signals | number = "SIGTERM", options: KillOptions = {},
  ): Promise<void> {
    await this.#link.call("Signal",
      { ...signalRequest(signal, options), spawnId: named(spawnId, "spawnId") });
  }

  /** Ends a named sandbox, and returns once it is gone. */
  async stop(profile: string, sandbox: string): Promise<void> {
    const stopSandbox = { profile: named(profile, "profile"), name: named(sandbox, "sandbox") };
    await this.#link.call("Signal", { stopSandbox }, Infinity);
  }

  /** The open questions that the caller has caused or may answer. */
  async approvals(): Promise<Approval[]> {
    return (await this.list()).approvals;
  }

  /**
   * Each of those questions, open or new, once. It comes again with its `outcome`, unless the reader
   * is so far behind that it misses that.
   */
  async *watchApprovals(options: { signal?: AbortSignal } = {}): AsyncGenerator<Approval, void> {
    let open = new Set<string>();
    for await (const { current, asked, settled } of this.watch(options)) {
      const questions = current?.approvals ?? (asked ? [asked] : []);
      const fresh = questions.filter(({ id }) => !open.has(id));
      if (current) open = new Set();
      for (const { id } of questions) open.add(id);
      if (settled) open.delete(settled.id);
      yield* settled ? [settled] : fresh;
    }
  }

  /** Approves for the sandbox's life, or once. Default: a host is kept, and anything else is not. */
  async approve(id: string, options: { keep?: boolean } = {}): Promise<Approval> {
    const { keep } = checked(options, { keep: check.flag });
    const answer = keep === undefined ? "ANSWER_UNSPECIFIED" : keep ? "ANSWER_KEEP" : "ANSWER_ONCE";
    return (await this.#link.call("Approve", { id: named(id, "id"), answer })).approval as Approval;
  }

  async reject(id: string): Promise<Approval> {
    const request = { id: named(id, "id"), answer: "ANSWER_REJECT" as const };
    return (await this.#link.call("Approve", request)).approval as Approval;
  }

  async reload(options: { stopRevoked?: boolean } = {}): Promise<ReloadResponse> {
    const { stopRevoked } = checked(options, { stopRevoked: check.flag });
    return this.#link.call("Reload", { stopRevoked }, Infinity);
  }

  /** Lets `profile` work in one project with the profiles that have written it. */
  async share(profile: string, directory: string | URL = "."): Promise<ShareResponse> {
    check.path(directory, "directory");
    return this.#link.call("Share",
      { profile: named(profile, "profile"), directory: Buffer.from(absolute(directory)) }, Infinity);
  }

  /** The kept homes, and those that were set aside. */
  async homes(): Promise<HomesResponse> {
    return this.#link.call("Homes", {});
  }

  /** Sets the profile's home aside, so that its next spawn gets an empty one. */
  async resetHome(profile: string): Promise<HomesResponse> {
    return this.#link.call("Homes", { reset: named(profile, "profile") }, Infinity);
  }

  /** Brings back the profile's home that was set aside last. */
  async restoreHome(profile: string): Promise<HomesResponse> {
    return this.#link.call("Homes", { restore: named(profile, "profile") }, Infinity);
  }

  /** What the git guard has set aside. */
  async guard(): Promise<GuardResponse> {
    return this.#link.call("Guard", {});
  }

  /** Puts back one of `guard()`'s items. */
  async restoreItem(id: string): Promise<GuardResponse> {
    return this.#link.call("Guard", { restore: named(id, "id") }, Infinity);
  }

  /** The stored logins, of every profile or of one. */
  async logins(profile = ""): Promise<LoginsResponse> {
    check.text(profile, "profile");
    return this.#link.call("Logins", { profile });
  }

  /** Forgets a stored login, so that a worker can make another. */
  async logout(profile: string, name: string): Promise<LoginsResponse> {
    return this.#link.call("Logins",
      { profile: named(profile, "profile"), logout: named(name, "name") });
  }
}
