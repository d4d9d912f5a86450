// Each scene runs with node:child_process and with spawnd, which must give the same result.

import assert from "node:assert/strict";
import local from "node:child_process";
import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { promisify } from "node:util";
import * as spawnd from "spawnd";
import { closed, expect, failure, life, plain } from "./helpers.mjs";

const summary = ({ name, message, code, signal, killed, cmd, stdout, stderr }) =>
  ({ name, message: message.replace(" (timed out)", ""), code, signal, killed, cmd, stdout, stderr });

const SCENES = {
  "an exit code": ({ start }) => life(start("exit 3")),
  "death by a signal": ({ start }) => life(start("kill -USR1 $$")),
  "exit 143 is not SIGTERM": ({ start }) => life(start("exit 143")),
  "a missing program": ({ api, base }) => life(api.spawn("absent", base)),
  "a file that is no program": ({ api, base }) => life(api.spawn("/etc/passwd", [], base)),
  "close comes after the outputs' end": async ({ start }) => {
    const child = start("echo out; echo err >&2");
    const ended = [];
    for (const stream of [child.stdout, child.stderr]) stream.on("end", () => ended.push(true));
    await closed(child);
    return [ended, child.stdin.destroyed, child.exitCode, child.kill()];
  },
  "exact arguments and bytes": async ({ api, base }) => {
    const child = api.spawn("sh", ["-c", 'printf "%s|" "$@"; cat', "sh", "", "é\n $x", "\ud800"], base);
    child.stdin.end(Buffer.from([0, 255, 10]));
    return buffer(child.stdout);
  },
  "destroying stdin ends it": async ({ start }) => {
    const child = start("cat");
    child.stdin.destroy();
    return life(child);
  },
  "ignored streams": async ({ start }) => {
    const child = start("cat; echo out", { stdio: "ignore" });
    return [child.stdio, await life(child)];
  },
  "kill": async ({ start }) => {
    const child = start("echo ready; exec sleep inf");
    await expect(child.stdout, "ready");
    return [child.kill(0), child.kill("SIGUSR2"), child.killed, await life(child), child.signalCode];
  },
  "kill with the output unread": async ({ start }) => {
    const child = start("exec yes");
    // The timer is for the output to fill up. The result is the same if it has not.
    child.once("spawn", () => setTimeout(() => child.kill(), 200));
    return life(child);
  },
  "one output unread": async ({ start }) => text(start("head -c 50000 /dev/zero >&2; echo done").stdout),
  "a timeout": ({ start }) => life(start("exec sleep inf", { timeout: 50, killSignal: "SIGHUP" })),
  "an abort": async ({ start }) => {
    const controller = new AbortController();
    const child = start("exec sleep inf", { signal: controller.signal });
    await once(child, "spawn");
    setImmediate(() => controller.abort("why"));
    const [[error], events] = await Promise.all([once(child, "error"), life(child)]);
    return [error.name, error.cause, events];
  },
  "a callback": ({ api, base }) => new Promise((done) => {
    api.execFile("sh", ["-c", "echo out; echo err >&2"], base, (...results) => done(results));
  }),
  "a failure": ({ sh }) => failure(sh("echo out; echo err >&2; exit 2")).then(summary),
  "execFile's timeout": ({ sh }) => failure(sh("exec sleep inf", { timeout: 50 })).then(summary),
  "maxBuffer": async ({ sh }) => [
    await sh("printf 12345", { maxBuffer: 5 }),
    summary(await failure(sh("exec yes", { maxBuffer: 5 }))).stdout,
    summary(await failure(sh("printf 123456 >&2; exec sleep inf", { maxBuffer: 5 }))),
    (await failure(sh("head -c 1048577 /dev/zero", { encoding: "buffer" }))).stdout.length,
  ],
  "encodings": ({ sh }) => Promise.all([undefined, "buffer", null, "hex", "latin1"].map(
    (encoding) => sh(String.raw`printf '\303'; sleep 0.01; printf '\251'`, encoding === undefined ? {} : { encoding }))),
  "a promise's child": ({ sh }) => {
    const promise = sh("cat");
    promise.child.stdin.end("in");
    return promise;
  },
  "a shell": async ({ api, base }) => [
    await promisify(api.exec)("echo $((1 + 2))", base),
    await promisify(api.execFile)("echo", ["$0"], { ...base, shell: "/bin/bash" }),
  ],
};

test("as child_process", { concurrency: 4 }, (t) => Promise.all(
  Object.entries(SCENES).map(([name, scene]) => t.test(name, async () => {
    const [actual, expected] = await Promise.all([[spawnd, plain], [local, {}]].map(([api, base]) => scene({
      api,
      base,
      start: (script, options) => api.spawn("sh", ["-c", script], { ...base, ...options }),
      sh: (script, options) => promisify(api.execFile)("sh", ["-c", script], { ...base, ...options }),
    })));
    assert.deepEqual(actual, expected);
  }))));
