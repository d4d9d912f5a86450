// Compiled against the installed package, and never run.

import { promisify } from "node:util";
import { Client, type Started, attach, detach, exec, execFile, isRefused, spawn } from "spawnd";

const profile = "work";
export const text: string = (await promisify(execFile)("ls", ["-l"], { profile })).stdout;
export const bytes: Buffer = (await promisify(exec)("ls", { profile, encoding: "buffer" })).stdout;
execFile("ls", { profile }, (error, stdout) => error?.cmd ?? stdout.trim());

const child = spawn("cat", { profile, restrict: { onlyHosts: [] } });
child.stdout.pipe(process.stdout);
child.on("waiting", (approval) => new Client().approve(approval.id) ?? approval.details.length);
child.on("error", (error) => isRefused(error, "SANDBOX_BUSY") && error.reason);
const started: Started = await detach("make", { profile });
attach(started.spawnId).stdin.end(started.managed.join());

// @ts-expect-error The profile is required.
spawn("ls", {});
// @ts-expect-error A misspelt option.
spawn("ls", [], { profile, no_workspace: true });
// @ts-expect-error It may have no such stream.
spawn("ls", { profile, stdio: "inherit" }).stdout.resume();
// @ts-expect-error There is no such reason.
isRefused(null, "SANDBOX_BUSSY");
// @ts-expect-error The messages have types too.
child.on("denied", (denied) => denied.host);
