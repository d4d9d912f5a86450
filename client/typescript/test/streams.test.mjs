import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Client, spawn } from "spawnd";
import { closed, expect, failure, life, plain, run, sh, start } from "./helpers.mjs";

test("one write may be larger than a message", async () => {
  const bytes = randomBytes(5 << 20);
  const child = start("cat");
  child.stdin.end(bytes);
  assert.ok(bytes.equals(await buffer(child.stdout)));
});

test("a worker that does not read holds back the writer, and a signal overtakes", async () => {
  const child = start("exec sleep inf");
  await once(child, "spawn");
  let taken = 0;
  Readable.from(function* () {
    for (; taken < 1024; taken++) yield Buffer.alloc(64 << 10);
  }(), { objectMode: false }).pipe(child.stdin);
  await setTimeout(300);
  assert.ok(taken < 64, `${taken} pieces were taken`);
  child.kill();
  assert.deepEqual(await closed(child), [null, "SIGTERM"]);
});

test("a stalled reader holds up no other command", async () => {
  const stalled = start("exec yes");
  await once(stalled.stdout, "readable");
  assert.equal((await sh("head -c 3000000 /dev/zero", { maxBuffer: Infinity })).stdout.length, 3e6);
  assert.ok(stalled.stdout.readableLength < 16 << 20);
  stalled.kill();
  await closed(stalled);
});

test("input after the worker's end loses none of its output", async () => {
  // The first part fills the stream, and the rest is more messages than gRPC reads ahead.
  const child = start("head -c 530000 /dev/zero; for n in $(seq 30); do read x; echo; done; exit 3");
  while (child.stdout.readableLength < child.stdout.readableHighWaterMark) await setTimeout(1);
  const typing = setInterval(() => child.stdin.write("\n"), 1);
  const ending = await closed(child.on("error", () => undefined));
  clearInterval(typing);
  assert.deepEqual([(await buffer(child.stdout)).length, ending], [530_030, [3, null]]);
});

test("an unread output holds more than a local child's does", async () => {
  assert.equal(await text(start("head -c 400000 /dev/zero >&2; echo done").stdout), "done\n");
});

test("output that nobody has read is there after close", async () => {
  const child = start("echo late");
  await closed(child);
  assert.equal(await text(child.stdout), "late\n");
});

test("a reader that leaves gives the worker SIGPIPE", async () => {
  const child = start("exec yes");
  await expect(child.stdout, "y");
  child.stdout.destroy();
  assert.deepEqual(await closed(child), [null, "SIGPIPE"]);
});

test("one that ignores that and goes on writing is ended", async () => {
  const child = start("trap '' PIPE; while echo y; do sleep 0.01; done");
  await expect(child.stdout, "y");
  child.stdout.destroy();
  assert.deepEqual(await closed(child), [null, "SIGTERM"]);
});

test("Ctrl-C reaches a terminal whose reader has stalled", async () => {
  const child = spawn("yes", ["y".repeat(1000)], { ...plain, terminal: true });
  while (child.stdout.readableLength < child.stdout.readableHighWaterMark) await setTimeout(10);
  await setTimeout(20);
  child.stdin.write("\x03");
  assert.deepEqual(await closed(child), [null, "SIGINT"]);
});

test("streams of the caller's are relayed, in order and left open", async () => {
  const sink = new PassThrough();
  const child = start("cat; for n in 1 2 3; do echo o; echo e >&2; done",
    { stdio: [Readable.from(["in\n"]), sink, sink] });
  assert.deepEqual([await closed(child), child.stdio], [[0, null], [null, null, null]]);
  assert.equal(await text(sink.end("more")), "in\no\ne\no\ne\no\ne\nmore");
  const merged = start("echo o; echo e >&2", { stdio: ["ignore", "pipe", "stdout"] });
  assert.equal(await text(merged.stdout), "o\ne\n");
});

test("a source that fails is not taken for the end of the input", async () => {
  const source = new PassThrough();
  const child = start("cat", { stdio: [source] });
  child.once("spawn", () => source.destroy(Object.assign(new Error("broken"), { code: "EIO" })));
  assert.deepEqual(await life(child), ["spawn", "error EIO", "close -1 null"]);
});

test("a terminal has its size, keys and name", async () => {
  const child = start('echo "$TERM $(stty size)" >&2; read x; stty size; exec cat',
    { terminal: { rows: 30, columns: 100, term: "vt100" } });
  await expect(child.stdout, "vt100 30 100\r\n");
  child.resize({ rows: 40, columns: 120 });
  child.stdin.write("\r");
  await expect(child.stdout, "40 120\r\n");
  child.stdin.write("x\r");
  await expect(child.stdout, "x\r\nx\r\n");
  child.stdin.write("\x03");
  assert.deepEqual(await closed(child), [null, "SIGINT"]);
  const typed = run("wc", ["-c"], { ...plain, terminal: true });
  typed.child.stdin.end("abc");
  assert.match((await typed).stdout, /3\r\n$/);
});

test("an ending takes the whole tree, and is never a success", async () => {
  const controller = new AbortController();
  const child = start(`trap 'wait; exit 0' TERM
    setsid sh -c 'trap "echo child; exit" TERM; echo ready; while :; do sleep 0.05; done' & wait`,
  { signal: controller.signal, grace: 60_000 });
  await expect(child.stdout, "ready\n");
  controller.abort();
  const [output, events] = await Promise.all([text(child.stdout), life(child)]);
  assert.deepEqual([output, events, child.exited.exitCode],
    ["child\n", ["error ABORT_ERR", "exit null SIGTERM", "close null SIGTERM"], 0]);
});

test("a worker that ignores the signal is killed after the grace", async () => {
  const client = new Client();
  const children = [0, 50].map((grace) => start("trap '' TERM; echo ready; sleep inf", { client, grace }));
  for (const child of children) await expect(child.stdout, "ready");
  const endings = Promise.all(children.map(closed));
  await client.close();
  assert.deepEqual(await endings, [[null, "SIGKILL"], [null, "SIGKILL"]]);
});

test("what is ended before it is sent never runs", async () => {
  const error = await failure(sh("touch ran", { signal: AbortSignal.abort("why") }));
  assert.deepEqual([error.name, error.cause], ["AbortError", "why"]);
  const child = start("touch ran");
  child.kill("SIGKILL");
  assert.deepEqual(await life(child), ["exit null SIGKILL", "close null SIGKILL"]);
  await sh("test ! -e ran");
});

test("any other signal waits for the start", async () => {
  const child = start("exec sleep inf");
  child.kill("SIGUSR1");
  assert.deepEqual(await life(child), ["spawn", "exit null SIGUSR1", "close null SIGUSR1"]);
});
