// Writes the protocol's schema and types to src/generated/, and removes the last build.

import { execFileSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";

process.chdir(fileURLToPath(new URL(".", import.meta.url)));
const proto = "../../proto/spawnd/v1/broker.proto";
for (const directory of ["dist", "src/generated"]) rmSync(directory, { recursive: true, force: true });

const generator = createRequire(import.meta.url)
  .resolve("@grpc/proto-loader/build/bin/proto-loader-gen-types.js");
// The first four are the options with which connection.ts loads the schema.
execFileSync(process.execPath, [
  generator, "--longs=Number", "--enums=String", "--defaults", "--oneofs", "--includeComments",
  "--inputTemplate=%sInit", "--outputTemplate=%s", "--grpcLib=@grpc/grpc-js",
  "--outDir=src/generated", proto,
], { stdio: "inherit" });

// As code, so that a bundler needs no file beside it.
const schema = JSON.stringify(protobuf.loadSync(proto).toJSON());
writeFileSync("src/generated/schema.ts", `export const schema: string = ${JSON.stringify(schema)};\n`);
