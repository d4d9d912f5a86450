// Finds the broker's socket.

import { once } from "node:events";
import { connect } from "node:net";
import { isAbsolute } from "node:path";
import { setTimeout } from "node:timers/promises";
import { BrokerLost } from "./errors";

/** How long to wait for a broker where the caller has set no limit. */
export const PATIENCE = 30_000;
/** Node would cut a longer path short, and connect to what is left. */
const MOST_PATH_BYTES = 107;

/** So that reconnecting survives a change of directory. */
export function anchored(path: string): string {
  return isAbsolute(path) ? path : `${process.cwd()}/${path}`;
}

function candidates(named = process.env.SPAWND_SOCKET): string[] {
  if (named) return [anchored(named)];
  const runtime = process.env.XDG_RUNTIME_DIR ?? "";
  const own = isAbsolute(runtime) ? runtime : `/run/user/${process.geteuid?.() ?? ""}`;
  return [`${own}/spawnd/broker.sock`, "/run/spawnd/broker.sock"];
}

async function listens(path: string): Promise<boolean> {
  if (Buffer.byteLength(path) > MOST_PATH_BYTES) {
    throw new BrokerLost(`cannot connect to ${path}: it has over ${MOST_PATH_BYTES} bytes.`);
  }
  const deadline = performance.now() + PATIENCE;
  for (;;) {
    const socket = connect({ path });
    try {
      await once(socket, "connect");
      return true;
    } catch (cause) {
      const { code = "" } = cause as NodeJS.ErrnoException;
      if (code === "ENOENT" || code === "ECONNREFUSED") return false;
      // EAGAIN is a full backlog.
      if (code !== "EAGAIN" || performance.now() > deadline) {
        throw new BrokerLost(`cannot connect to ${path}: ${code}.`, { cause });
      }
    } finally {
      socket.destroy();
    }
    await setTimeout(20);
  }
}

/** A socket that is named is the only one tried. */
export async function findSocket(named: string | undefined): Promise<string> {
  const paths = candidates(named);
  for (const path of paths) {
    if (await listens(path)) return path;
  }
  throw new BrokerLost(
    `no broker listens at ${paths.join(" or ")}. Start spawnd, or set SPAWND_SOCKET.`);
}
