/** Unary calls to whichever server answers, retried for as long as patience lasts. */
import { randomUUID } from "node:crypto";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { AnySchema, anyUnpack } from "@bufbuild/protobuf/wkt";
import * as grpc from "@grpc/grpc-js";
import { leftOut } from "./body.js";
import { bearer, type Endpoint, isLoopback } from "./endpoint.js";
import { isRefused, Refused, TurnkeeperError } from "./errors.js";
import * as pb from "./proto.js";
import * as views from "./views.js";

export const rpc = pb.KeeperService.method;
export const FOREVER = Number.POSITIVE_INFINITY;

const MAX_REQUEST_BYTES = (4 << 20) - 4096;
const DIAL_MILLISECONDS = 3000;
const STATUS_DETAILS_FIELD = 3;
const BROKEN = [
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

export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };
export type Signals = readonly (AbortSignal | undefined)[];

export interface Limits {
  signals?: Signals;
  /** In place of the endpoint's. */
  patienceSeconds?: number;
  /** For each try. */
  timeoutMilliseconds?: number;
}

interface Server {
  address: string;
  client: grpc.Client;
  metadata?: grpc.Metadata;
}

export class Line {
  reached = false;
  /** What `close` has to interrupt. Each is called with the reason. */
  readonly onClose = new Set<(reason: unknown) => void>();
  #closed?: TurnkeeperError;
  readonly #servers: Server[];
  #current = 0;
  readonly #idPrefix = randomUUID().replaceAll("-", "").slice(-20);
  #ids = 2 ** 32; // Of one width, so that ids sort by age.

  constructor(readonly endpoint: Endpoint) {
    const [ca, key, cert] = endpoint.pems.map((pem) => (pem ? Buffer.from(pem) : null));
    const options = { ...CHANNEL_OPTIONS, ...(endpoint.addresses.length > 1 && IMPATIENT) };
    this.#servers = endpoint.addresses.map((address) => {
      const plaintext = isLoopback(address) && !ca && !cert;
      const credentials = plaintext
        ? grpc.credentials.createInsecure()
        : grpc.credentials.createSsl(ca, key, cert);
      const target = address.startsWith("unix:") ? address : `dns:${address}`;
      return { address, client: new grpc.Client(target, credentials, options) };
    });
  }

  get closed(): TurnkeeperError | undefined {
    return this.#closed;
  }

  requestId(): string {
    return this.#idPrefix + (this.#ids++).toString(16);
  }

  /** Make a unary call, and repeat it unchanged for as long as it is unavailable and patience lasts. */
  async call<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    limits: Limits = {},
  ): Promise<MessageShape<O>> {
    const payload = serialize(method, request);
    let failingSince: number | undefined;
    for (let failures = 1; ; failures++) {
      const index = this.#current;
      try {
        return fromBinary<O>(
          method.output,
          await this.#try(this.#servers[index] as Server, method, payload, limits),
        );
      } catch (error) {
        if (!isRefused(error, "UNAVAILABLE", "OVERLOADED")) throw error;
        this.#current = (index + 1) % this.#servers.length;
        failingSince ??= performance.now();
        const { patienceSeconds, connectTimeoutSeconds } = this.endpoint;
        const patience = limits.patienceSeconds ?? (this.reached ? patienceSeconds : connectTimeoutSeconds);
        const asked = error.proto.retryAfterSeconds * 1000;
        const left = failingSince + patience * 1000 - performance.now();
        const addressUntried = failures < this.#servers.length && patience > 0;
        if (!addressUntried && left <= 0) throw error;
        await this.sleep(
          addressUntried ? asked : Math.min(left, Math.max(asked, backoff(failures))),
          limits.signals,
        );
      }
    }
  }

  /** Fill in the bodies that the server left out of `message`. */
  async fetchBodies(message: unknown, signals?: Signals): Promise<void> {
    for (const body of leftOut(message)) {
      try {
        Object.assign(body, (await this.call(rpc.getBody, { ref: body.ref }, { signals })).body);
      } catch (error) {
        if (isRefused(error, "FORBIDDEN")) return; // A reader gets all else, and `Body` says what is missing.
        throw error;
      }
    }
  }

  sleep(milliseconds: number, signals?: Signals): Promise<void> {
    return this.interruptible(signals, (resolve) => {
      const timer = setTimeout(resolve, milliseconds);
      return () => clearTimeout(timer);
    });
  }

  /** A wait that a signal, or `close`, rejects with its reason. `start` returns how to cancel the wait. */
  async interruptible<T>(
    signals: Signals | undefined,
    start: (resolve: (value: T) => void, reject: (reason: unknown) => void) => () => void,
  ): Promise<T> {
    if (this.#closed) throw this.#closed;
    for (const signal of signals ?? []) signal?.throwIfAborted();
    let interrupt = (_reason: unknown) => {};
    const aborted = (event: Event) => interrupt((event.target as AbortSignal).reason);
    try {
      return await new Promise<T>((resolve, reject) => {
        const cancel = start(resolve, reject);
        interrupt = (reason) => {
          reject(reason);
          cancel();
        };
        this.onClose.add(interrupt);
        for (const signal of signals ?? []) signal?.addEventListener("abort", aborted);
      });
    } finally {
      this.onClose.delete(interrupt);
      for (const signal of signals ?? []) signal?.removeEventListener("abort", aborted);
    }
  }

  close(): void {
    this.#closed ??= new TurnkeeperError("This connection to Turnkeeper has been closed.");
    for (const interrupt of this.onClose) interrupt(this.#closed);
    this.onClose.clear();
    for (const { client } of this.#servers) client.close();
  }

  async #try(server: Server, method: DescMethod, payload: Uint8Array, limits: Limits): Promise<Buffer> {
    const deadline = Date.now() + (limits.timeoutMilliseconds ?? FOREVER);
    await this.#dial(server, Math.min(deadline, Date.now() + DIAL_MILLISECONDS), limits.signals);
    const metadata = server.metadata ?? this.#metadata(server.address);
    return this.interruptible<Buffer>(limits.signals, (resolve, reject) => {
      const call = server.client.makeUnaryRequest<Uint8Array, Buffer>(
        `/${method.parent.typeName}/${method.name}`,
        (bytes) => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length),
        (bytes) => bytes,
        payload,
        metadata,
        { deadline },
        (error, answer) => {
          server.metadata = error ? undefined : metadata; // The key file may yet be written, or replaced.
          if (error) reject(this.#refusal(error, server.address));
          else resolve(answer as Buffer);
        },
      );
      return () => call.cancel();
    });
  }

  /** grpc-js would wait minutes for an address that swallows packets. One that refuses fails the call itself. */
  async #dial({ address, client }: Server, deadline: number, signals?: Signals): Promise<void> {
    const channel = client.getChannel();
    for (;;) {
      const state = channel.getConnectivityState(!this.#closed);
      this.reached ||= state === grpc.connectivityState.READY;
      if (state !== grpc.connectivityState.IDLE && state !== grpc.connectivityState.CONNECTING) return;
      await this.interruptible<void>(signals, (resolve, reject) => {
        channel.watchConnectivityState(state, deadline, (late) =>
          late ? reject(this.#unavailable(address, "connecting timed out")) : resolve(),
        );
        return () => {};
      });
    }
  }

  #metadata(address: string): grpc.Metadata {
    const metadata = new grpc.Metadata();
    const key = bearer(this.endpoint, address);
    if (key) metadata.set("authorization", `Bearer ${key}`);
    if (this.endpoint.namespace) metadata.set("turnkeeper-namespace", this.endpoint.namespace);
    return metadata;
  }

  #refusal(error: grpc.ServiceError, address: string): Refused {
    // Of `google.rpc.Status` only one field is needed, which is not worth a copy of its generated code.
    const [status] = error.metadata.get("grpc-status-details-bin");
    const reader = new BinaryReader(Buffer.isBuffer(status) ? status : new Uint8Array());
    while (reader.pos < reader.len) {
      const [field, wireType] = reader.tag();
      if (field === STATUS_DETAILS_FIELD) {
        const refusal = anyUnpack(fromBinary(AnySchema, reader.bytes()), pb.RefusalSchema);
        if (refusal) return new Refused(refusal, refusal.outcome && views.outcome(refusal.outcome));
      } else reader.skip(wireType);
    }
    if (BROKEN.includes(error.code)) return this.#unavailable(address, error.details);
    return Refused.of(
      "INTERNAL",
      `The server at ${address} answered ${grpc.status[error.code]}: ${error.details}`,
    );
  }

  #unavailable(address: string, cause: string): Refused {
    const advice = this.endpoint.addresses.every(isLoopback)
      ? "Start one with `turnkeeper serve`, or set TURNKEEPER_ADDRESS."
      : "Check TURNKEEPER_ADDRESS. A server on another machine needs TLS: see TURNKEEPER_TLS_CA.";
    return Refused.of("UNAVAILABLE", `No server answers at ${address} (${cause}). ${advice}`);
  }
}

/** Milliseconds to pause after this many failures in a row. */
export function backoff(failures: number): number {
  return Math.min(20 * 2 ** failures, 500) * (0.5 + Math.random() / 2);
}

function serialize<I extends DescMessage>(
  method: Method<I, DescMessage>,
  request: MessageInitShape<I>,
): Uint8Array {
  let payload: Uint8Array;
  try {
    payload = toBinary<I>(method.input, create<I>(method.input, request));
  } catch (error) {
    throw Refused.of(
      "INVALID",
      `This ${method.name} request cannot be encoded: ${(error as Error).message}.`,
    );
  }
  if (payload.length <= MAX_REQUEST_BYTES) return payload;
  const size = `This ${method.name} request has ${payload.length} bytes, and the limit is 4 MiB.`;
  throw Refused.of("TOO_LARGE", `${size} Send less in one call.`);
}
