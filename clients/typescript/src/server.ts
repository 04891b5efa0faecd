/** The connection to one address: its stream, and what that stream's failures mean. */
import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { AnySchema, anyUnpack } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { Batch, type Status } from "./batch.js";
import { bearer, checkSecret, type Endpoint, isLoopback } from "./endpoint.js";
import { Refused } from "./errors.js";
import * as pb from "./proto.js";
import * as views from "./views.js";

const STATUS_DETAILS_FIELD = 3;
const BROKEN = [
  grpc.status.OK, // With calls still open.
  grpc.status.UNAVAILABLE,
  grpc.status.CANCELLED,
  grpc.status.DEADLINE_EXCEEDED,
  grpc.status.INTERNAL,
];
const CHANNEL_OPTIONS: grpc.ChannelOptions = {
  "grpc.keepalive_time_ms": 20_000,
  "grpc.keepalive_timeout_ms": 10_000,
  "grpc.keepalive_permit_without_calls": 1,
  "grpc.max_receive_message_length": 64 << 20,
  "grpc-node.max_session_memory": 1024,
  "grpc.initial_reconnect_backoff_ms": 100,
  "grpc.max_reconnect_backoff_ms": 500,
  "grpc.dns_min_time_between_resolutions_ms": 1000,
  "grpc.service_config_disable_resolution": 1,
  "grpc.enable_http_proxy": 0, // A proxy from the environment would see the key.
  "grpc.enable_retries": 0,
  "grpc.enable_channelz": 0,
  "grpc.use_local_subchannel_pool": 1,
};

/** With another address to turn to, a frozen server is given up well within a lease. */
const IMPATIENT: grpc.ChannelOptions = { "grpc.keepalive_time_ms": 2000, "grpc.keepalive_timeout_ms": 3000 };

export interface Request {
  method: string;
  payload: Uint8Array;
  /** The one that the payload has, if any. */
  token?: string;
}

export class Server {
  reached = false;
  readonly #client: grpc.Client;
  #batch?: Batch;

  constructor(
    readonly endpoint: Endpoint,
    readonly address: string,
  ) {
    const [ca, key, cert] = endpoint.pems.map((pem) => (pem ? Buffer.from(pem) : null));
    const plaintext = isLoopback(address) && !ca && !cert;
    this.#client = new grpc.Client(
      address.startsWith("unix:") ? address : `dns:${address}`,
      plaintext ? grpc.credentials.createInsecure() : grpc.credentials.createSsl(ca, key, cert),
      { ...CHANNEL_OPTIONS, ...(endpoint.addresses.length > 1 && IMPATIENT) },
    );
  }

  /** Make one try at a call, and return how to interrupt it. */
  call(request: Request, resolve: (response: Buffer) => void, reject: (error: Refused) => void): () => void {
    const batch = this.#batch?.ended === false ? this.#batch : this.#open(request.token);
    return batch.call(request.method, request.payload, (result) => {
      if ("code" in result) reject(this.#explain(result));
      // A copy, or a body that is kept would keep its whole frame.
      else if (!result.refusal.length) resolve(Buffer.from(result.response));
      else reject(refused(fromBinary(pb.RefusalSchema, Buffer.from(result.refusal))));
    });
  }

  unavailable(cause: string): Refused {
    const advice = this.endpoint.addresses.every(isLoopback)
      ? "Start one with `turnkeeper serve`, or set TURNKEEPER_ADDRESS."
      : "Check TURNKEEPER_ADDRESS. A server on another machine needs TLS: see TURNKEEPER_TLS_CA.";
    return Refused.of("UNAVAILABLE", `No server answers at ${this.address} (${cause}). ${advice}`);
  }

  close(): void {
    this.#batch?.close();
    this.#client.close();
  }

  /** A stream needs a bearer. With no key that is the call's token, so no other call may share the stream. */
  #open(token = ""): Batch {
    const metadata = new grpc.Metadata();
    const key = bearer(this.endpoint, this.address);
    if (!key) checkSecret(token, "token");
    if (key || token) metadata.set("authorization", `Bearer ${key || token}`);
    if (this.endpoint.namespace) metadata.set("turnkeeper-namespace", this.endpoint.namespace);
    const batch = new Batch(this.#client, metadata, () => (this.reached = true));
    if (key) this.#batch = batch;
    return batch;
  }

  #explain({ code, details, metadata }: Status): Refused {
    // Of `google.rpc.Status` only one field is needed, which is not worth a copy of its generated code.
    const status = metadata?.get("grpc-status-details-bin")[0];
    const reader = new BinaryReader(Buffer.isBuffer(status) ? status : new Uint8Array());
    while (reader.pos < reader.len) {
      const [field, wireType] = reader.tag();
      if (field === STATUS_DETAILS_FIELD) {
        const refusal = anyUnpack(fromBinary(AnySchema, reader.bytes()), pb.RefusalSchema);
        if (refusal) return refused(refusal);
      } else reader.skip(wireType);
    }
    if (BROKEN.includes(code)) return this.unavailable(details);
    return Refused.of("INTERNAL", `The server at ${this.address} answered ${grpc.status[code]}: ${details}`);
  }
}

function refused(refusal: pb.Refusal): Refused {
  return new Refused(refusal, refusal.outcome && views.outcome(refusal.outcome));
}
