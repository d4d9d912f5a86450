import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import * as spawnd from "spawnd";
import { closed, failure, life, plain, run, sh, start } from "./helpers.mjs";

const { Client, Refused, attach, detach, exec, execFile, follow, isRefused, logs, spawn, wait } = spawnd;
const client = new Client();

test("CommonJS has the same exports", () => {
  const required = createRequire(import.meta.url)("spawnd");
  assert.ok(Object.keys(required).length > 10);
  for (const [name, value] of Object.entries(required)) assert.equal(spawnd[name], value, name);
});

test("a bad option is an error, and nothing runs", async () => {
  const cases = [
    [{ no_workspace: true }, /no_workspace is not an option. Did you mean noWorkspace\?/],
    [{ nonsense: undefined }, /nonsense is not an option. There are: .*profile/],
    [{ restrict: { readonly: true } }, /restrict.readonly is not an option. Did you mean readOnly/],
    [{ restrict: Object.create({ only_hosts: [] }) }, /only_hosts is not an option/],
    [{ restrict: { onlyHosts: "example.com" } }, /onlyHosts must be an array/],
    [{ restrict: { onlySecrets: null } }, /onlySecrets must be an array/],
    [{ restrict: true }, /restrict must be a plain object/],
    [{ addDirs: [{ path: ".", read_only: true }] }, /addDirs\[0\].read_only is not an option/],
    [{ publish: [{ port: 1, host: 2 }] }, /publish\[0\].host is not an option/],
    [{ terminal: { cols: 80 } }, /terminal.cols is not an option/],
    [{ noWorkspace: "yes" }, /must be true or false/],
    [{ noWorkspace: true, cwd: "tmp" }, /Give an absolute path/],
    [{ profile: undefined }, /profile is required/],
    [{ sandbox: "" }, /sandbox must be a string that is not empty/],
    [{ env: new Map([["A", "b"]]) }, /env must be a plain object/],
    [{ env: { A: ["hidden"] } }, /^options.env.A must be a string.$/],
    [{ timeout: 2 ** 31 }, /timeout must be a whole number of milliseconds/],
    [{ signal: new AbortController() }, /signal must be an AbortSignal/],
    [{ killSignal: "SIGNONE" }, /killSignal/],
    [{ client: {} }, /client must be a Client/],
    [{ detached: true }, /use detach\(\)/],
    [{ uid: 0 }, /run_as/],
    [{ stdio: ["pipe", "pipe", "pipe", "ipc"] }, /stdio/],
    [{ stdio: [7] }, /stdio/],
  ];
  for (const [options, message] of cases) {
    for (const begin of [spawn, execFile, exec, detach]) {
      await assert.rejects(async () => begin("touch ran", { ...plain, shell: true, ...options }),
        { name: "TypeError", message });
    }
  }
  const wrong = { wrong: true };
  for (const call of [
    () => new Client(wrong), () => attach("id", wrong), () => follow("id", wrong),
    () => logs("id", wrong), () => wait("id", wrong), () => spawnd.write("id", "", wrong),
    () => client.list(wrong),
    () => client.describe("", wrong), () => client.approve("id", wrong), () => client.reload(wrong),
    () => client.signal("id", 15, wrong), () => client.watch(wrong).next(),
    () => client.watchApprovals(wrong).next(),
  ]) await assert.rejects(async () => call(), /wrong is not an option/);
  assert.throws(() => spawn("true", [], plain, wrong), /too many arguments/);
  assert.throws(() => spawn("true", [1], plain), /args\[0\] must be a string/);
  await assert.rejects(client.restoreItem(""), TypeError);
  const child = start("test ! -e ran");
  assert.throws(() => child.kill(15, wrong), /wrong is not an option/);
  assert.throws(() => child.resize({ rows: 1, columns: 1 }), /no terminal/);
  assert.deepEqual(await closed(child), [0, null]);
});

test("a refusal has its type and reason", async () => {
  const error = await failure(run("true", { profile: "absent" }));
  assert.ok(error instanceof Refused && isRefused(error, "UNKNOWN_PROFILE") && !isRefused(error, "INTERNAL"));
  assert.match(error.message, /absent/);
  assert.deepEqual(await life(start("true", { env: { OTHER: "x" } })),
    ["error VARIABLE_NOT_ALLOWED", "close -1 null"]);
  await assert.rejects(client.stop("plain", "absent"), { reason: "UNKNOWN_SANDBOX" });
  await assert.rejects(run("true", ["x".repeat(3 << 20)], plain), { reason: "LIMIT_EXCEEDED" });
  await assert.rejects(run("true", { profile: "slow", startTimeout: 50 }), { reason: "START_TIMEOUT" });
});

test("an error names its fix in this package's terms", async () => {
  await assert.rejects(sh("true", { restrict: { onlySecrets: ["X"] } }), /option restrict.onlySecrets/);
  await assert.rejects(run("ls -l", plain), { code: "ENOENT", message: /as an array/ });
  await assert.rejects(sh("true", { env: { LANG: "C" } }), /do not copy process.env/);
  await assert.rejects(run("sleep", ["inf"], { ...plain, timeout: 1 }), /sleep inf \(timed out\)/);
  assert.throws(() => isRefused(null, "UNKNOWN_PROFIL"), /UNKNOWN_PROFIL is not a reason/);
});

test("directories", async () => {
  mkdirSync("inner");
  mkdirSync("../other");
  assert.equal((await sh("pwd", { cwd: "inner" })).stdout, `${process.cwd()}/inner\n`);
  const mounted = (options) => sh(`test -e ${process.cwd()}/inner`, options).then(() => true, () => false);
  assert.deepEqual([await mounted(), await mounted({ noWorkspace: true }),
    await mounted({ workspace: pathToFileURL("../other") })], [true, false, false]);
  await sh("touch ../other/a", { addDirs: ["../other"] });
  await assert.rejects(sh("touch ../other/b", { addDirs: [{ path: "../other", readOnly: true }] }), /Read-only/);
});

test("narrowing", async () => {
  const has = async (restrict) => (await sh('echo "${TOKEN+token}"', { profile: "a", restrict })).stdout;
  assert.deepEqual([await has({}), await has({ onlySecrets: ["TOKEN"] }), await has({ onlySecrets: [] })],
    ["token\n", "token\n", "\n"]);
  await assert.rejects(sh("touch new", { restrict: { readOnly: true } }), /Read-only/);
  assert.ok(!existsSync("new"));
  const promise = sh("true", { profile: "net", restrict: { noAgent: true, onlyHosts: ["a.invalid"] } });
  await promise;
  const { noAgent, onlyHosts } = promise.child.started.restrict;
  assert.ok(noAgent && onlyHosts.names[0].startsWith("a.invalid"));
});

test("a per-task secret is its command's alone", async () => {
  const tasks = ["one-made-up-value", "another-made-up-value"].map(async (value) => {
    const promise = sh("printenv TASK", { profile: "task", env: { TASK: value, ABSENT: undefined } });
    assert.equal((await promise).stdout, `${value}\n`);
    assert.ok(promise.child.started.managed.includes("TASK"));
  });
  await Promise.all(tasks);
  await assert.rejects(sh("true", { profile: "task" }), { reason: "VARIABLE_REQUIRED" });
});

test("a named sandbox", async () => {
  const first = sh("echo kept >/dev/shm/note; sleep inf &", { sandbox: "box" });
  await first;
  const { sandboxId, created } = first.child.started.sandbox;
  assert.ok(created);
  assert.equal((await sh("cat /dev/shm/note", { sandbox: "box", sandboxId })).stdout, "kept\n");
  assert.deepEqual((await client.list()).sandboxes.map(({ name }) => name), ["box"]);
  const other = { sandbox: "box", noWorkspace: true };
  await assert.rejects(sh("true", other), { reason: "SANDBOX_BUSY" });
  await sh("test ! -e /dev/shm/note", { ...other, replace: true });
  await assert.rejects(sh("true", { sandbox: "box", sandboxId }), { reason: "SANDBOX_CHANGED" });
  await client.stop("plain", "box");
  assert.deepEqual((await client.list()).sandboxes, []);
});

test("denials, notices and ports", async () => {
  const child = start("getent hosts other.invalid", { profile: "net", publish: [{ port: 8000, hostPort: 0 }] });
  const [[denied]] = await Promise.all([once(child, "denied"), closed(child)]);
  assert.deepEqual([denied.capability, child.denied[0]], ["network", denied]);
  assert.ok(child.started.published[0].hostPort > 0);

  for (const listens of [true, false]) {
    const cwd = `../hidden-${listens}`;
    mkdirSync(cwd);
    writeFileSync(`${cwd}/.env.\x1b[2J`, "A=b\n");
    const hiding = start("true", { cwd });
    const [[heard]] = await Promise.all([listens ? once(hiding, "notice") : once(process, "warning"), closed(hiding)]);
    assert.deepEqual([heard.reason ?? heard.code, hiding.notices.length], ["HIDDEN", 1]);
    assert.ok(listens || !heard.message.includes("\x1b"));
  }
});

test("approvals", async () => {
  const questions = client.watchApprovals();
  const next = async () => (await questions.next()).value;
  const ask = async (word) => {
    const promise = run("echo", [word], { profile: "ask", timeout: 60_000 });
    promise.catch(() => undefined);
    const [question] = await once(promise.child, "waiting");
    assert.deepEqual([question.argv, (await next()).id, (await client.approvals()).map(({ id }) => id)],
      [["echo", word], question.id, [question.id]]);
    return [promise, question.id];
  };
  const [approved, first] = await ask("yes");
  assert.equal((await client.approve(first, { keep: false })).outcome, "approved");
  assert.deepEqual([(await approved).stdout, (await next()).outcome], ["yes\n", "approved"]);
  const [rejected, second] = await ask("no");
  await client.reject(second);
  assert.deepEqual([(await failure(rejected)).reason, (await next()).outcome], ["APPROVAL_REJECTED", "rejected"]);
  const [withdrawn] = await ask("never");
  withdrawn.child.kill();
  assert.deepEqual([(await failure(withdrawn)).signal, (await next()).outcome], ["SIGTERM", "withdrawn"]);

  const controller = new AbortController();
  await assert.rejects(detach("true", { profile: "ask", signal: controller.signal, onWaiting: () => controller.abort() }),
    { name: "AbortError" });
  assert.deepEqual([(await next()).outcome, (await next()).outcome], ["", "withdrawn"]);
  await questions.return();
});

test("watch", async () => {
  const controller = new AbortController();
  const events = client.watch({ signal: controller.signal });
  assert.equal((await events.next()).value.event, "current");
  await sh("true", { labels: { task: "7" } });
  assert.deepEqual((await events.next()).value.labels, { task: "7" });
  assert.equal((await events.next()).value.exited.exitCode, 0);
  controller.abort();
  await assert.rejects(events.next(), { name: "AbortError" });
  const more = client.watch();
  await more.next();
  await client.close();
  assert.ok((await more.next()).done);
});

test("the other calls", async () => {
  assert.deepEqual((await client.describe("a", { settingsOnly: true })).profiles[0].env.allow, ["TOKEN"]);
  assert.ok((await client.reload()).profileCount > 1);
  assert.equal((await client.share("a")).project, process.cwd());
  await sh("touch ~/note", { profile: "b" });
  assert.ok((await client.homes()).homes.some(({ profile }) => profile === "b"));
  await client.resetHome("b");
  await client.restoreHome("b");
  await sh("test -e ~/note", { profile: "b" });
  assert.deepEqual([(await client.guard()).items, (await client.logins()).logins], [[], []]);
  await assert.rejects(client.restoreItem("absent"), { reason: "UNKNOWN_ITEM" });
  await assert.rejects(client.logout("a", "absent"), { reason: "UNKNOWN_ITEM" });
});
