// What the tests share. tests/e2e/test_typescript.py runs them beside the installed package, with
// a broker of their own.

import { once } from "node:events";
import { promisify } from "node:util";
import { execFile, spawn } from "spawnd";

export const plain = { profile: "plain" };
export const run = promisify(execFile);

export const sh = (script, options) => run("sh", ["-c", script], { ...plain, ...options });
export const start = (script, options) => spawn("sh", ["-c", script], { ...plain, ...options });
export const failure = (promise) => promise.then(
  (result) => Promise.reject(new Error(`it did not fail: ${JSON.stringify(result)}`)), (e) => e);

/** Unlike `once`, it does not fail at an "error" event. */
export const closed = (child) => new Promise((done) => child.once("close", (...status) => done(status)));

/** The events of a child's life, in order. */
export async function life(child) {
  const events = [];
  child.on("spawn", () => events.push("spawn"));
  child.on("error", (error) => events.push(`error ${error.code}`));
  child.on("exit", (code, signal) => events.push(`exit ${code} ${signal}`));
  const [code, signal] = await closed(child);
  return [...events, `close ${code} ${signal}`];
}

/** Reads until `wanted` has come, and returns all that did. */
export async function expect(stream, wanted) {
  let seen = "";
  while (!seen.includes(wanted)) {
    const piece = stream.read();
    if (piece === null) await once(stream, "readable");
    else seen += piece;
  }
  return seen;
}
