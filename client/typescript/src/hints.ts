// Adds to the refusal of a command what its fix is in this package's terms.

import { Refused } from "./errors";
import type { CommandInit } from "./generated/spawnd/v1/Command";

/** The broker's messages name spawnctl's flags. */
const OPTIONS = {
  "--add-dir": "addDirs",
  "--no-agent": "restrict.noAgent",
  "--no-network": "restrict.noNetwork",
  "--no-workspace": "noWorkspace",
  "--only-host": "restrict.onlyHosts",
  "--only-secret": "restrict.onlySecrets",
  "--publish": "publish",
  "--read-only": "restrict.readOnly",
  "--replace": "replace",
  "--sandbox": "sandbox",
  "--sandbox-id": "sandboxId",
  "--start-timeout": "startTimeout",
  "--workspace": "workspace",
};

export function withHints(error: Error, command: CommandInit): Error {
  if (!(error instanceof Refused)) return error;
  const flags: string[] = error.message.match(/--[a-z-]+/g) ?? [];
  const hints = Object.entries(OPTIONS).filter(([flag]) => flags.includes(flag))
    .map(([flag, option]) => `Here ${flag} is the option ${option}.`);
  if (error.reason === "VARIABLE_NOT_ALLOWED") {
    hints.push("The option env is not the whole environment, so do not copy process.env into it.");
  }
  if (error.reason === "COMMAND_NOT_FOUND" && /\s/.test(String(command.raw?.argv?.[0]))) {
    hints.push("If the program's name holds its arguments, give those as an array, or use exec().");
  }
  if (hints.length === 0) return error;
  return new Refused(error.reason, `${error.message} (${hints.join(" ")})`);
}
