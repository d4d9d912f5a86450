// One gRPC connection to one broker.

import * as grpc from "@grpc/grpc-js";
import { type MethodDefinition, fromJSON } from "@grpc/proto-loader";
import { BrokerLost, type Reason, Refused } from "./errors";
import { schema } from "./generated/schema";
import type { BrokerDefinition } from "./generated/spawnd/v1/Broker";
import { PATIENCE } from "./socket";

export type Method = keyof BrokerDefinition;
export type Request<M extends Method> = Parameters<BrokerDefinition[M]["requestSerialize"]>[0];
export type Reply<M extends Method> = ReturnType<BrokerDefinition[M]["responseDeserialize"]>;

const CHANNEL_OPTIONS = {
  "grpc.enable_retries": 0,
  "grpc.enable_http_proxy": 0,
  "grpc.enable_channelz": 0,
  // Or a new channel would share an old one's connection, and its wait before reconnecting.
  "grpc.use_local_subchannel_pool": 1,
  "grpc.default_authority": "localhost",
  "grpc.max_receive_message_length": -1,
  "grpc-node.flow_control_window": 256 << 10,
};

let service: BrokerDefinition | undefined;

function definition<M extends Method>(method: M) {
  service ??= fromJSON(JSON.parse(schema) as object, {
    longs: Number, enums: String, defaults: true, oneofs: true,
  })["spawnd.v1.Broker"] as unknown as BrokerDefinition;
  const { path, requestSerialize, responseDeserialize } =
    service[method] as unknown as MethodDefinition<Request<M>, Reply<M>>;
  return [path, requestSerialize, responseDeserialize] as const;
}

export class Connection {
  readonly #client: grpc.Client;
  readonly #path: string;
  #calls = 0;
  #retired = false;

  constructor(path: string) {
    this.#path = path;
    this.#client =
      new grpc.Client(`unix://${path}`, grpc.credentials.createInsecure(), CHANNEL_OPTIONS);
    this.#client.getChannel().getConnectivityState(true);
    setTimeout(() => {
      if (this.#state === grpc.connectivityState.CONNECTING) this.#client.close();
    }, PATIENCE).unref();
  }

  get #state() {
    return this.#client.getChannel().getConnectivityState(false);
  }

  get usable(): boolean {
    const { READY, CONNECTING } = grpc.connectivityState;
    return !this.#retired && [READY, CONNECTING].includes(this.#state);
  }

  /** It closes with its last call, so that running workers still hear how they ended. */
  retire(): void {
    this.#retired = true;
    if (this.#calls === 0) this.#client.close();
  }

  unary<M extends Method>(method: M, request: Request<M>, limit: number): Promise<Reply<M>> {
    return new Promise((resolve, reject) => {
      const options = { deadline: Date.now() + limit };
      this.#count(this.#client.makeUnaryRequest(...definition(method), request, options,
        (error, reply) => error ? reject(this.failure(error)) : resolve(reply as Reply<M>)));
    });
  }

  converse(method: "Exec" | "Attach") {
    return this.#count(this.#client.makeBidiStreamRequest(...definition(method)));
  }

  watch() {
    return this.#count(this.#client.makeServerStreamRequest(...definition("Watch"), {}));
  }

  /** What to tell the caller of a call that failed. */
  failure({ code, details, metadata }: grpc.StatusObject): Refused | BrokerLost {
    const reason = metadata.get("spawnd-reason")[0]?.toString() as Reason | undefined;
    if (reason === "SHUTTING_DOWN") this.retire();
    if (reason) return new Refused(reason, details);
    if (code === grpc.status.RESOURCE_EXHAUSTED) return new Refused("LIMIT_EXCEEDED", details);
    const what = code === grpc.status.DEADLINE_EXCEEDED
      ? `the broker at ${this.#path} did not answer in time`
      : `lost the connection to the broker at ${this.#path} (${details})`;
    return new BrokerLost(`${what}. Check that it is running, and its log.`);
  }

  #count<Call extends NodeJS.EventEmitter>(call: Call): Call {
    this.#calls++;
    // Cancelling is an error too, which may come after its caller has stopped listening.
    call.on("error", () => undefined);
    call.once("status", () => {
      this.#calls--;
      if (this.#retired) this.retire();
    });
    return call;
  }
}
