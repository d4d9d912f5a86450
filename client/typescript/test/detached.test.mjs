import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, attach, detach, follow, logs, wait, write } from "spawnd";
import { closed, expect, life, plain } from "./helpers.mjs";

const start = async (script, options) => (await detach("sh", ["-c", script], { ...plain, ...options })).spawnId;

test("logs and wait", async () => {
  const id = await start("cat; echo out; echo err >&2; exit 3");
  assert.equal((await wait(id, { forget: false })).code, 3);
  const kept = await logs(id);
  assert.deepEqual([`${kept.stdout}`, `${kept.stderr}`, kept.offset, kept.dropped, kept.exited.exitCode],
    ["out\n", "err\n", 8, 0, 3]);
  assert.equal((await logs(id, { offset: 8 })).stdout.length, 0);
  assert.equal((await wait(id)).code, 3);
  await assert.rejects(logs(id), { reason: "UNKNOWN_SPAWN" });
  assert.deepEqual(await life(attach(id)), ["error UNKNOWN_SPAWN", "close -1 null"]);
});

test("an aborted start leaves nothing, whenever the abort comes", async () => {
  const client = new Client();
  const early = new AbortController();
  const unsent = start("touch ran", { client, signal: early.signal });
  early.abort();
  await assert.rejects(unsent, { name: "AbortError" });
  for (let delay = 0; delay < 12; delay++) {
    const id = await start("exec sleep inf", { client, signal: AbortSignal.timeout(delay) })
      .catch((error) => assert.equal(error.name, "AbortError"));
    if (id) await client.signal(id).then(() => wait(id));
  }
  const waiting = start("touch ran", { client, profile: "ask", onWaiting: () => client.close() });
  await assert.rejects(waiting, /the client was closed/);
  while ((await client.list()).spawns.length > 0) await setTimeout(10);
  assert.deepEqual([(await client.list()).finished, existsSync("ran")], [[], false]);
});

test("leaving does not wait for a reader", async () => {
  const id = await start("exec yes");
  const stalled = attach(id);
  while (stalled.stdout.readableLength < stalled.stdout.readableHighWaterMark) await setTimeout(10);
  const left = stalled.detach();
  stalled.stderr.destroy();
  await left;
  await new Client().signal(id);
  assert.equal((await wait(id)).signal, "SIGTERM");
});

test("the broker keeps the timeout", async () => {
  const { signal, exited } = await wait(await start("exec sleep inf", { timeout: 50 }));
  assert.deepEqual([signal, exited.cause], ["SIGTERM", "CAUSE_TIMEOUT"]);
});

test("input without attaching", async () => {
  const id = await start("wc -c; exec sleep inf", { stdio: "pipe" });
  await write(id, Buffer.alloc(3e6));
  await write(id, "é", { closeStdin: true });
  const reader = follow(id);
  await expect(reader.stdout, "3000002\n");
  await assert.rejects(write(id, "more"), { code: "EPIPE" });
  reader.kill();
  assert.deepEqual(await closed(reader), [null, "SIGTERM"]);
});

test("output that is gone is counted", async () => {
  const id = await start("head -c 5000000 /dev/zero");
  await wait(id, { forget: false });
  const reader = follow(id);
  const [[dropped], output] = await Promise.all([once(reader, "dropped"), text(reader.stdout)]);
  assert.deepEqual([dropped + output.length, reader.offset, (await logs(id)).dropped], [5e6, 5e6, dropped]);
});

test("leaving passes on all input, and the offset is of what was read", async () => {
  const id = await start("echo first; read x; echo second; wc -c", { stdio: "pipe" });
  const one = attach(id);
  await expect(one.stdout, "first\n");
  one.stdin.write("\n");
  while (one.stdout.readableLength === 0) await setTimeout(5);
  one.stdout.pause();
  for (let n = 0; n < 30; n++) one.stdin.write(Buffer.alloc(100_000));
  const [events] = await Promise.all([life(one), one.detach()]);
  assert.deepEqual([events, one.offset], [["close null null"], 6]);
  const two = attach(id, { offset: 6 });
  two.stdin.end();
  assert.deepEqual(await Promise.all([text(two.stdout), closed(two)]), ["second\n3000000\n", [0, null]]);
});

test("nothing but a signal ends the worker", async () => {
  const id = await start("exec sleep inf", { stdio: "pipe" });
  const controller = new AbortController();
  const client = new Client();
  const first = attach(id);
  await once(first, "spawn");
  const second = attach(id, { signal: controller.signal });
  assert.deepEqual(await life(first), ["error TAKEN_OVER", "close -1 null"]);
  const waiting = wait(id, { signal: controller.signal });
  controller.abort();
  await Promise.all([assert.rejects(waiting, { name: "AbortError" }), life(second)]);
  const third = attach(id, { client });
  await once(third, "spawn");
  await client.close();
  const fourth = attach(id);
  fourth.stdin.write(Buffer.alloc(4 << 20));
  await assert.rejects(fourth.detach({ timeout: 100 }), { code: "ETIMEDOUT" });
  follow(id).kill("SIGUSR2");
  assert.equal((await wait(id, { forget: false })).signal, "SIGUSR2");
});
