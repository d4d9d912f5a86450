// `execFile` and `exec`: a command whose output is collected.

import type { Readable } from "node:stream";
import { promisify } from "node:util";
import * as check from "./checks";
import { ChildProcess } from "./child";
import { ADVICE, COMMAND_FIELDS, type SpawnOptions, commandLine } from "./options";
import type { Piped } from "./process";

export interface ExecOptions extends Omit<SpawnOptions, "stdio"> {
  /** Default: "utf8". With "buffer" or null, the outputs are Buffers. */
  encoding?: BufferEncoding | "buffer" | null;
  /** The most bytes of each output. Past that the command is ended. Default: 1 MiB. */
  maxBuffer?: number;
}

/** A Refused, BrokerLost or AbortError, or the error of a command that failed. */
export interface ExecError extends Error {
  cmd: string;
  /** The exit code, or a name such as "ENOENT". */
  code?: number | string | null;
  signal?: NodeJS.Signals | null;
  killed?: boolean;
  /** Only from a promise. */
  stdout?: string | Buffer;
  stderr?: string | Buffer;
}

export type ExecCallback<T> = (error: ExecError | null, stdout: T, stderr: T) => void;
export type ExecPromise<T> = Promise<{ stdout: T; stderr: T }> & { child: Child };
type Child = ChildProcess & Piped;
type Bytes = ExecOptions & { encoding: "buffer" | null };
type Text = ExecOptions & { encoding?: BufferEncoding };
type Data = string | Buffer;

export interface Exec {
  (command: string, options: Bytes, callback?: ExecCallback<Buffer>): Child;
  (command: string, options: Text, callback?: ExecCallback<string>): Child;
  (command: string, options: ExecOptions, callback?: ExecCallback<Data>): Child;
  /** What `util.promisify` gives. */
  __promisify__: {
    (command: string, options: Bytes): ExecPromise<Buffer>;
    (command: string, options: Text): ExecPromise<string>;
    (command: string, options: ExecOptions): ExecPromise<Data>;
  };
}

export interface ExecFile extends Exec {
  (file: string, args: readonly string[], options: Bytes, callback?: ExecCallback<Buffer>): Child;
  (file: string, args: readonly string[], options: Text, callback?: ExecCallback<string>): Child;
  (file: string, args: readonly string[], options: ExecOptions, callback?: ExecCallback<Data>): Child;
  __promisify__: Exec["__promisify__"] & {
    (file: string, args: readonly string[], options: Bytes): ExecPromise<Buffer>;
    (file: string, args: readonly string[], options: Text): ExecPromise<string>;
    (file: string, args: readonly string[], options: ExecOptions): ExecPromise<Data>;
  };
}

const checkExec = check.shape<ExecOptions>({
  ...COMMAND_FIELDS,
  killSignal: check.signalNumber,
  encoding: check.is("an encoding such as \"utf8\", or \"buffer\"", (value) =>
    value === null || value === "buffer" || (typeof value === "string" && Buffer.isEncoding(value))),
  maxBuffer: check.is("a number of bytes", (value) => typeof value === "number" && value >= 0),
}, ["profile"], { ...ADVICE, stdio: "Use spawn().", input: "Write to the child's stdin." });

/** Returns how to get what it has kept. */
function collect(stream: Readable, options: ExecOptions, overflow: () => void): () => Data {
  const { encoding = "utf8", maxBuffer = 1 << 20 } = options;
  const decoding = encoding === "buffer" ? null : encoding;
  if (decoding) stream.setEncoding(decoding);
  const pieces: Data[] = [];
  let room = maxBuffer;
  stream.on("data", (piece: Data) => {
    if (room < 0) return;
    const size = typeof piece === "string" ? Buffer.byteLength(piece, decoding ?? "utf8") : piece.length;
    if (size <= room) pieces.push(piece);
    else pieces.push(typeof piece === "string" ? piece.slice(0, room) : piece.subarray(0, room));
    room -= size;
    if (room < 0) overflow();
  });
  return () => decoding ? pieces.join("") : Buffer.concat(pieces as Buffer[]);
}

function run(words: string[], options: ExecOptions, callback?: ExecCallback<Data>): Child {
  const child = new ChildProcess(words, options) as Child;
  const cmd = words.join(" ");
  let failure: Error | undefined;
  const [stdout, stderr] = (["stdout", "stderr"] as const).map((name) =>
    collect(child[name], options, () => {
      failure ??= Object.assign(new RangeError(`${name} maxBuffer length exceeded`),
        { code: "ERR_CHILD_PROCESS_STDIO_MAXBUFFER" });
      child.end();
    })) as [() => Data, () => Data];
  child.on("error", (error) => failure ??= error);
  child.once("close", (code, signal) => {
    const errors = stderr();
    if (code !== 0) {
      const late = child.timedOut || child.exited?.cause === "CAUSE_TIMEOUT" ? " (timed out)" : "";
      failure ??= Object.assign(new Error(`Command failed: ${cmd}${late}\n${errors.toString()}`),
        { code, killed: child.killed, signal });
    }
    callback?.(failure ? Object.assign(failure, { cmd }) : null, stdout(), errors);
  });
  return child;
}

/** Gives `start` an optional callback as its last argument, and a form for `util.promisify`. */
function callable(start: (args: unknown[], callback?: ExecCallback<Data>) => Child): unknown {
  const promised = (...args: unknown[]) => {
    let settle: ExecCallback<Data> | undefined;
    const promise = new Promise((resolve, reject) => {
      settle = (error, stdout, stderr) =>
        error ? reject(Object.assign(error, { stdout, stderr })) : resolve({ stdout, stderr });
    });
    return Object.assign(promise, { child: start(args, settle) });
  };
  const plain = (...args: unknown[]) =>
    start(args, typeof args.at(-1) === "function" ? args.pop() as ExecCallback<Data> : undefined);
  return Object.assign(plain, { [promisify.custom]: promised, __promisify__: promised });
}

/** As `child_process.execFile`, under a profile. */
export const execFile = callable(([file, ...rest], callback) => {
  const { words, options } = commandLine(file, rest, checkExec);
  return run(words, options as ExecOptions, callback);
}) as ExecFile;

/** As `child_process.exec`, under a profile. */
export const exec = callable(([command, ...rest], callback) => {
  const { words, options } = commandLine(command, [[], ...rest], checkExec);
  const { shell = true } = options as ExecOptions;
  if (!shell) throw check.invalid("exec() always runs a shell. Use execFile().");
  // Not a copy, which would lose the options that the object inherits.
  const withShell = Object.create(options as object, { shell: { value: shell } }) as ExecOptions;
  return run(words, withShell, callback);
}) as Exec;
