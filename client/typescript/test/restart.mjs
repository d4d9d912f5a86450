// An orchestrator with a terminal program. With no id it starts one, and waits to be killed.
// usage: restart.mjs [ID]

import { attach, detach, wait } from "spawnd";
import { closed, expect, plain } from "./helpers.mjs";

const [id] = process.argv.slice(2);
if (id) {
  const shell = attach(id, { screen: { rows: 40, columns: 120 } });
  await expect(shell.stdout, "set 42");
  shell.stdin.write('echo "kept $answer $(stty size | cut -d" " -f2)"; exit 5\r');
  await expect(shell.stdout, "kept 42 120");
  console.log(...await closed(shell), (await wait(id)).code);
} else {
  const { spawnId } = await detach("bash", ["--norc", "-i"], { ...plain, terminal: true });
  const shell = attach(spawnId);
  shell.stdin.write('answer=$((6 * 7)); test -t 0 && echo "set $answer"\r');
  await expect(shell.stdout, "set 42");
  console.log(spawnId);
}
