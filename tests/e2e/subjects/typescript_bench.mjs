// spawnd's execFile against child_process's of bubblewrap, in one Node process.
// usage: typescript_bench.mjs PROJECT ROUNDS BUBBLEWRAP... Prints each row's milliseconds, as JSON.

import { execFile } from "node:child_process";
import { createRequire } from "node:module";
import { promisify } from "node:util";

const WARM_UP = 10;
const [project, rounds, bubblewrap, ...flags] = process.argv.slice(2);
const spawnd = createRequire(`${project}/`)("spawnd");
const rows = Object.entries({
  "Node bwrap": () => promisify(execFile)(bubblewrap, [...flags, "/bin/true"]),
  "spawnd execFile": () => promisify(spawnd.execFile)("/bin/true", { profile: "bench" }),
});
const times = Object.fromEntries(rows.map(([name]) => [name, []]));
for (let round = -WARM_UP; round < Number(rounds); round++) {
  if (Math.random() < 0.5) rows.reverse();
  for (const [name, run] of rows) {
    const start = performance.now();
    await run();
    if (round >= 0) times[name].push(performance.now() - start);
  }
}
console.log(JSON.stringify(times));
