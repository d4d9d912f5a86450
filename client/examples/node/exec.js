// Opens Exec calls that refuse a misspelt field. Protobuf alone would drop it, and the command would
// run without that setting.

import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const proto = fileURLToPath(new URL("../../../proto/spawnd/v1/broker.proto", import.meta.url));
const schema = loader.loadSync(proto, { enums: String, defaults: true, oneofs: true });
const { path, requestSerialize, requestDeserialize, responseDeserialize } =
  schema["spawnd.v1.Broker"].Exec;

// Throws unless each field and enum name of `given` is also in `kept`.
function compare(given, kept, name) {
  if (given === undefined || given === null || given instanceof Uint8Array) return;
  const changed = ["string", "boolean"].includes(typeof kept) && given !== kept;
  if (kept === undefined || changed) throw new TypeError(`${name} is misspelt, or has a wrong value`);
  if (typeof given !== "object") return;
  for (const [key, value] of Object.entries(given)) compare(value, kept?.[key], `${name}.${key}`);
}

export function exec(socket, start) {
  const bytes = requestSerialize({ start });
  compare(start, requestDeserialize(bytes).start, "start");
  const client = new grpc.Client(`unix:${socket}`, grpc.credentials.createInsecure());
  const call = client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize);
  call.on("status", () => client.close());
  call.write({ start });
  return call;
}
