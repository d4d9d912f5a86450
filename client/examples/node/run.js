// Runs a command under a profile, with this process's streams: node run.js PROFILE COMMAND [ARG]...

import { once } from "node:events";
import { Writable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { exec } from "./exec.js";

const [profile, ...argv] = process.argv.slice(2);
const socket = process.env.SPAWND_SOCKET ?? `${process.env.XDG_RUNTIME_DIR}/spawnd/broker.sock`;
const call = exec(socket, { profile, argv, callerCwd: process.cwd() });

// Pausing makes a slow reader slow the worker.
let drained;
function show(stream, data) {
  if (stream.write(data)) return;
  call.pause();
  drained = once(stream, "drain").then(() => call.resume());
}

call.on("data", ({ stdout, stderr, denied, notice, exited }) => {
  if (stdout) show(process.stdout, stdout);
  if (stderr) show(process.stderr, stderr);
  if (denied) console.error(denied.message);
  if (notice) console.error(notice.message);
  if (exited) process.exitCode = exited.status === "signal" ? 128 + exited.signal : exited.exitCode;
});
call.on("error", (error) => {
  const [reason = "no reason"] = error.metadata.get("spawnd-reason");
  console.error(`${error.details} (${reason})`);
  process.exitCode = 125;
});
call.on("status", () => process.stdin.destroy());

// At a write after the call's end, grpc-js drops the events that it has not yet delivered. So write
// only between turns of the event loop, and when all that has come has been read.
async function send(request, done) {
  do await Promise.resolve(drained).then(() => setImmediate());
  while (call.isPaused());
  if (process.exitCode === undefined) call.write(request, done);
}
process.stdin.pipe(new Writable({
  write: (stdin, _, done) => send({ stdin }, done),
  final: (done) => send({ closeStdin: true }, done),
}));
