// Runs a command under a profile, with this process's streams: node run.js PROFILE COMMAND [ARG]...

import { Transform } from "node:stream";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const [profile, ...argv] = process.argv.slice(2);
const socket = process.env.SPAWND_SOCKET ?? `${process.env.XDG_RUNTIME_DIR}/spawnd/broker.sock`;
const proto = fileURLToPath(new URL("../../../proto/spawnd/v1/broker.proto", import.meta.url));
const { Broker } = grpc.loadPackageDefinition(loader.loadSync(proto, { oneofs: true })).spawnd.v1;
const broker = new Broker(`unix:${socket}`, grpc.credentials.createInsecure());

const call = broker.exec();
call.write({ start: { profile, argv, callerCwd: process.cwd() } });
const toRequests = new Transform({
  readableObjectMode: true,
  transform: (stdin, _, done) => done(null, { stdin }),
});
process.stdin.pipe(toRequests).pipe(call);

// Waiting for each write makes a slow reader slow the worker.
const write = (stream, data) => new Promise((done) => stream.write(data, done));
try {
  for await (const { stdout, stderr, denied, notice, exited } of call) {
    if (stdout) await write(process.stdout, stdout);
    if (stderr) await write(process.stderr, stderr);
    if (denied) console.error(denied.message);
    if (notice) console.error(notice.message);
    if (exited) process.exitCode = exited.status === "signal" ? 128 + exited.signal : exited.exitCode;
  }
} catch (error) {
  const [reason = "no reason"] = error.metadata?.get("spawnd-reason") ?? [];
  console.error(`${error.details ?? error} (${reason})`);
  process.exitCode = 125;
}
process.stdin.destroy();
broker.close();
