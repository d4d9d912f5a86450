// Checks arguments at run time. Protobuf would drop an unknown field and coerce a wrong type, and
// either could leave a command with more than its caller meant. No message repeats a value, which
// may be a secret.

import { constants } from "node:os";

export type Check = (value: unknown, name: string) => void;

/** Past this, setTimeout fires at once. */
const MOST_MILLISECONDS = 2 ** 31 - 1;

export function invalid(message: string): TypeError {
  return Object.assign(new TypeError(message), { code: "ERR_INVALID_ARG_VALUE" });
}

export function is(what: string, test: (value: unknown) => boolean): Check {
  return (value, name) => {
    if (!test(value)) throw invalid(`${name} must be ${what}.`);
  };
}

/** Not a Map or the like, whose entries would be missed. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** With those that it inherits, which `child_process` takes too. */
export function entries<T>(record: Readonly<Record<string, T>>): [string, T][] {
  const found: [string, T][] = [];
  for (const key in record) found.push([key, record[key] as T]);
  return found;
}

export function integer(least: number, most: number, unit = ""): Check {
  return is(`a whole number${unit} from ${least} to ${most}`,
    (value) => Number.isInteger(value) && Number(value) >= least && Number(value) <= most);
}

export const milliseconds = (least: number, most = MOST_MILLISECONDS) =>
  integer(least, most, " of milliseconds");
export const flag = is("true or false", (value) => typeof value === "boolean");
export const text = is("a string", (value) => typeof value === "string");
export const word = is("a string that is not empty",
  (value) => typeof value === "string" && value !== "");
export const path = is("a path or a file URL",
  (value) => value instanceof URL || (typeof value === "string" && value !== ""));
export const callback = is("a function", (value) => typeof value === "function");
export const abortSignal = is("an AbortSignal, such as a controller's `signal`",
  (value) => typeof value === "object" && value !== null && "aborted" in value);

export function listOf(check: Check): Check {
  return (value, name) => {
    is("an array", Array.isArray)(value, name);
    for (const [index, item] of (value as unknown[]).entries()) check(item, `${name}[${index}]`);
  };
}

/** An entry whose value is undefined counts as absent. */
export function recordOf(check: Check): Check {
  return (value, name) => {
    if (!isRecord(value)) throw invalid(`${name} must be a plain object.`);
    for (const [key, item] of entries(value)) {
      if (key === "__proto__") throw invalid(`${name} cannot have the key __proto__.`);
      if (item !== undefined) check(item, `${name}.${key}`);
    }
  };
}

/** An object is checked in one way, and anything else in another. */
export function either(object: Check, other: Check): Check {
  return (value, name) => (isRecord(value) ? object : other)(value, name);
}

/** `advice` says what to do in place of a key that is well known elsewhere. */
export function shape<T>(
  fields: Record<keyof T, Check>,
  required: (keyof T & string)[] = [],
  advice: Record<string, string> = {},
): Check {
  const known = new Map<string, Check>(Object.entries(fields));
  const plain = (key: string) => key.replace(/[-_]/g, "").toLowerCase();
  return (value, name) => {
    if (!isRecord(value)) throw invalid(`${name} must be a plain object.`);
    for (const [key] of entries(value)) {
      if (known.has(key)) continue;
      const near = [...known.keys()].find((other) => plain(other) === plain(key));
      const fix = Object.hasOwn(advice, key) ? advice[key] : near && `Did you mean ${near}?`;
      throw invalid(`${name}.${key} is not an option. ` +
        (fix ?? `There are: ${[...known.keys()].join(", ")}.`));
    }
    for (const key of required) {
      if (value[key] === undefined) throw invalid(`${name}.${key} is required.`);
    }
    for (const [key, check] of known) {
      if (value[key] !== undefined) check(value[key], `${name}.${key}`);
    }
  };
}

export function signalNumber(value: unknown, name = "signal"): number {
  const numbers: Record<string, unknown> = constants.signals;
  const number = typeof value === "string" ? numbers[value.toUpperCase()] : value;
  if (Number.isInteger(number) && Number(number) >= 1 && Number(number) <= 64) return Number(number);
  throw Object.assign(invalid(`${name} must be a name such as "SIGTERM", or a number from 1 to 64.`),
    { code: "ERR_UNKNOWN_SIGNAL" });
}
