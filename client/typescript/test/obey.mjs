// For each line of input, runs `echo ran` with those options, and prints how that went.

import { createInterface } from "node:readline";
import { Client } from "spawnd";
import { plain, run } from "./helpers.mjs";

for await (const line of createInterface({ input: process.stdin })) {
  const { socket, script = "echo ran", ...options } = JSON.parse(line);
  const promise = run("sh", ["-c", script], { ...plain, client: socket && new Client({ socket }), ...options });
  promise.child.once("spawn", () => console.log("spawn"));
  console.log(await promise.then(({ stdout }) => stdout.trim(), ({ code, message }) => `${code}: ${message}`));
}
