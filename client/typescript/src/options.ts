// The options of the ways to start a command, and the Command that they make.

import { isAbsolute } from "node:path";
import { fileURLToPath } from "node:url";
import * as check from "./checks";
import type { Client } from "./client";
import type { CommandInit } from "./generated/spawnd/v1/Command";
import { checkClient } from "./link";
import { type StdioOptions, checkStdio, modesOf } from "./stdio";

export interface Size {
  rows: number;
  columns: number;
}

export interface Terminal extends Partial<Size> {
  /** The worker's TERM. Default: "xterm-256color". */
  term?: string;
}

/** Less than the profile gives. A list that is absent is all of the profile's, and [] is none. */
export interface Restriction {
  readOnly?: boolean;
  noNetwork?: boolean;
  noAgent?: boolean;
  onlyHosts?: readonly string[];
  onlySecrets?: readonly string[];
}

export interface AddedDirectory {
  path: string | URL;
  readOnly?: boolean;
}

export interface Port {
  port: number;
  /** 0 picks a free one. Default: the same as `port`. */
  hostPort?: number;
}

export interface CallOptions {
  /** Default: one for the whole process. */
  client?: Client;
  signal?: AbortSignal;
}

export interface CommandOptions extends CallOptions {
  profile: string;
  /** Variables and per-task secrets to offer, not the whole environment. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Default: this process's directory. */
  cwd?: string | URL;
  /** What to mount. Default: the git work tree around `cwd`. */
  workspace?: string | URL;
  noWorkspace?: boolean;
  addDirs?: readonly (string | URL | AddedDirectory)[];
  restrict?: Restriction;
  /** Run the command and its arguments as a script of /bin/sh, or of this shell. */
  shell?: boolean | string;
  terminal?: boolean | Terminal;
  /** A named sandbox, which is created on first use. */
  sandbox?: string;
  /** Run only in the named sandbox that has this id. */
  sandboxId?: string;
  /** If the named sandbox does not fit, end its processes and make a new one. */
  replace?: boolean;
  /** Milliseconds from the start until the command's whole tree is ended. 0 is no limit. */
  timeout?: number;
  /** Milliseconds from the first signal to SIGKILL when the command is ended. Default: 2,000. */
  grace?: number;
  /** Milliseconds within which the command must start. */
  startTimeout?: number;
  labels?: Readonly<Record<string, string | undefined>>;
  publish?: readonly (number | Port)[];
}

export interface SpawnOptions extends CommandOptions {
  stdio?: StdioOptions;
  /** The first signal at a timeout or an abort. Default: "SIGTERM". */
  killSignal?: NodeJS.Signals | number;
}

export interface KillOptions {
  /** Signal the worker's process group, as a terminal does. */
  processGroup?: boolean;
  /** Signal every process of the command. */
  tree?: boolean;
  /** Milliseconds after which what is left of the command gets SIGKILL. */
  grace?: number;
}

/** @internal The broker's. */
export const DEFAULT_GRACE = 2000;
const side = check.integer(1, 65535);
const grace = check.milliseconds(0, 5 * 60_000);

/** @internal */
export const checkSize = check.shape<Size>({ rows: side, columns: side }, ["rows", "columns"]);

/** @internal */
export const CALL_FIELDS: Record<keyof CallOptions, check.Check> = {
  client: checkClient,
  signal: check.abortSignal,
};

/** @internal */
export const COMMAND_FIELDS: Record<keyof CommandOptions, check.Check> = {
  ...CALL_FIELDS,
  profile: check.word,
  env: check.recordOf(check.text),
  cwd: check.path,
  workspace: check.path,
  noWorkspace: check.flag,
  addDirs: check.listOf(check.either(
    check.shape<AddedDirectory>({ path: check.path, readOnly: check.flag }, ["path"]), check.path)),
  restrict: check.shape<Restriction>({
    readOnly: check.flag,
    noNetwork: check.flag,
    noAgent: check.flag,
    onlyHosts: check.listOf(check.text),
    onlySecrets: check.listOf(check.text),
  }),
  shell: check.is("true, false or a shell's path",
    (value) => typeof value === "boolean" || (typeof value === "string" && value !== "")),
  terminal: check.either(
    check.shape<Terminal>({ rows: side, columns: side, term: check.word }), check.flag),
  sandbox: check.word,
  sandboxId: check.word,
  replace: check.flag,
  timeout: check.milliseconds(0),
  grace,
  startTimeout: check.milliseconds(1),
  labels: check.recordOf(check.text),
  publish: check.listOf(check.either(
    check.shape<Port>({ port: side, hostPort: check.integer(0, 65535) }, ["port"]), side)),
};

/** @internal For the options of `child_process` that have no counterpart. */
export const ADVICE = {
  uid: "The profile's run_as chooses the user.",
  gid: "The profile's run_as chooses the user.",
  detached: "To outlive this process, use detach(). To signal a group, give kill() processGroup.",
  argv0: "Run the program through a link of that name.",
  serialization: "There is no IPC channel.",
  windowsHide: "Leave it out: workers run on Linux.",
  windowsVerbatimArguments: "Leave it out: workers run on Linux.",
};

/** @internal */
export const checkSpawn = check.shape<SpawnOptions>(
  { ...COMMAND_FIELDS, stdio: checkStdio, killSignal: check.signalNumber }, ["profile"], ADVICE);

const checkKill = check.shape<KillOptions>({ processGroup: check.flag, tree: check.flag, grace });

/** @internal Checks `(file, args?, options)`, and returns the words and the options. */
export function commandLine(file: unknown, rest: unknown[], checkOptions: check.Check) {
  const hasArgs = Array.isArray(rest[0]) || rest[0] === undefined || rest[0] === null;
  const [args, options = {}, ...more] = hasArgs ? rest : [[], ...rest];
  check.word(file, "the command");
  check.listOf(check.text)(args ?? [], "args");
  checkOptions(options, "options");
  if (more.some((argument) => argument !== undefined)) {
    throw check.invalid("there are too many arguments. Give all options in one object.");
  }
  return { words: [file, ...(args ?? []) as string[]] as [string, ...string[]], options };
}

/** @internal Not normalized, since ".." after a link is the kernel's to follow. */
export function absolute(path: string | URL): string {
  if (path instanceof URL) return fileURLToPath(path);
  return isAbsolute(path) ? path : `${process.cwd()}/${path}`;
}

/** @internal */
export function duration(milliseconds: number | undefined) {
  if (milliseconds === undefined) return null;
  return { seconds: Math.floor(milliseconds / 1000), nanos: (milliseconds % 1000) * 1e6 };
}

/** @internal A SignalRequest, but for the spawn's id. */
export function signalRequest(signal: unknown, options: KillOptions) {
  checkKill(options, "options");
  const { processGroup, tree } = options;
  return { signal: check.signalNumber(signal), processGroup, tree, grace: duration(options.grace) };
}

/** @internal Ends a command as the broker's own timeout would. */
export function endRequest({ killSignal = "SIGTERM", grace = DEFAULT_GRACE }: Partial<SpawnOptions>) {
  return grace === 0
    ? signalRequest("SIGKILL", { tree: true })
    : signalRequest(killSignal, { tree: true, grace });
}

/** @internal */
export function argvOf(words: readonly string[], { shell }: CommandOptions): string[] {
  return shell ? [shell === true ? "/bin/sh" : shell, "-c", words.join(" ")] : [...words];
}

/** @internal Without the timeout, which only a detached command leaves to the broker. */
export function commandOf(argv: string[], options: SpawnOptions): CommandInit {
  const { restrict, terminal, cwd } = options;
  if (options.noWorkspace && cwd && typeof cwd === "string" && !isAbsolute(cwd)) {
    throw check.invalid("with noWorkspace, cwd is the sandbox's. Give an absolute path.");
  }
  const directory = (path?: string | URL) => path ? Buffer.from(absolute(path)) : undefined;
  const names = (list?: readonly string[]) => list && { names: [...list] };
  const agent = process.env.SSH_AUTH_SOCK ?? "";
  return {
    profile: options.profile,
    raw: {
      argv: argv.map((word) => Buffer.from(word)),
      cwd: directory(options.cwd),
      workspace: directory(options.workspace),
      callerCwd: Buffer.from(ownDirectory()),
      env: present(options.env, (value) => Buffer.from(value)),
    },
    noWorkspace: options.noWorkspace,
    addDirs: options.addDirs?.map((entry) => typeof entry === "string" || entry instanceof URL
      ? { path: directory(entry) }
      : { path: directory(entry.path), readOnly: entry.readOnly }),
    restrict: restrict && {
      readOnly: restrict.readOnly,
      noNetwork: restrict.noNetwork,
      noAgent: restrict.noAgent,
      onlyHosts: names(restrict.onlyHosts),
      onlySecrets: names(restrict.onlySecrets),
    },
    sshAuthSock: isAbsolute(agent) ? agent : "",
    stdio: {
      ...modesOf(options.stdio, Boolean(terminal)),
      terminal: typeof terminal === "object"
        ? { rows: terminal.rows, columns: terminal.columns, term: terminal.term }
        : terminal ? {} : null,
    },
    sandbox: options.sandbox,
    sandboxId: options.sandboxId,
    replace: options.replace,
    grace: duration(options.grace),
    startTimeout: duration(options.startTimeout),
    // Through bytes, which mends a string that was cut inside a surrogate pair.
    labels: present(options.labels, (value) => Buffer.from(value).toString()),
    publish: options.publish?.map((entry) => typeof entry === "number"
      ? { port: entry, hostPort: entry }
      : { port: entry.port, hostPort: entry.hostPort ?? entry.port }),
    reportWaiting: true,
  };
}

function present<T>(record: CommandOptions["env"], convert: (value: string) => T) {
  return Object.fromEntries(check.entries(record ?? {})
    .flatMap(([key, value]) => value === undefined ? [] : [[key, convert(value)] as const]));
}

function ownDirectory(): string {
  try {
    return process.cwd();
  } catch {
    return ""; // It has been removed.
  }
}
