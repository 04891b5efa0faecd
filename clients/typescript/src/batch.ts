/** One Batch stream, from its first call until it breaks or has nothing to carry. */
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import * as grpc from "@grpc/grpc-js";
import * as pb from "./proto.js";

export const MAX_REQUEST_BYTES = (4 << 20) - 4096;
const CALL_OVERHEAD_BYTES = 64;
const DIAL_MILLISECONDS = 3000;
/** An open stream keeps the process alive, and grpc-js has no way to `unref` one. */
const IDLE_MILLISECONDS = 25;

/** How a stream broke. */
export type Status = Pick<grpc.StatusObject, "code" | "details"> & { metadata?: grpc.Metadata };

type Listener = (result: pb.BatchAnswer | Status) => void;

export class Batch {
  ended = false;
  readonly #open = new Map<number, Listener>();
  /** Calls and interrupts that wait for the next frame, oldest first. */
  readonly #unsent = new Map<number, pb.BatchCall>();
  readonly #idle = setTimeout(() => this.#open.size || this.close(), IDLE_MILLISECONDS).unref();
  #stream?: grpc.ClientDuplexStream<pb.BatchRequest, pb.BatchResponse>;
  #writing = false;
  #ids = 0;

  constructor(
    readonly client: grpc.Client,
    readonly metadata: grpc.Metadata,
    readonly onReached: () => void,
  ) {
    setImmediate(() => this.#dial(Date.now() + DIAL_MILLISECONDS));
  }

  /** Start a call, and return how to interrupt it. */
  call(method: string, request: Uint8Array, listener: Listener): () => void {
    const id = ++this.#ids;
    this.#open.set(id, listener);
    this.#put(id, method, request);
    return () => {
      if (this.#take(id) && !this.#unsent.delete(id)) this.#put(id);
    };
  }

  close(status: Status = { code: grpc.status.CANCELLED, details: "the stream was closed" }): void {
    if (this.ended) return;
    this.ended = true;
    clearTimeout(this.#idle);
    this.#stream?.cancel();
    this.#unsent.clear();
    for (const listener of this.#open.values()) listener(status);
    this.#open.clear();
  }

  /** grpc-js would wait minutes for an address that swallows packets. One that refuses fails the stream itself. */
  #dial(deadline: number): void {
    if (!this.#open.size) {
      this.close();
      return;
    }
    const channel = this.client.getChannel();
    const state = channel.getConnectivityState(true);
    if (state === grpc.connectivityState.READY) this.onReached();
    if (state === grpc.connectivityState.IDLE || state === grpc.connectivityState.CONNECTING) {
      channel.watchConnectivityState(state, deadline, (late) => {
        if (late) this.close({ code: grpc.status.UNAVAILABLE, details: "connecting timed out" });
        else this.#dial(deadline);
      });
    } else this.#start();
  }

  #start(): void {
    this.#stream = this.client.makeBidiStreamRequest<pb.BatchRequest, pb.BatchResponse>(
      `/${pb.KeeperService.typeName}/Batch`,
      (frame) => Buffer.from(toBinary(pb.BatchRequestSchema, frame)),
      (bytes) => fromBinary(pb.BatchResponseSchema, bytes),
      this.metadata,
    );
    this.#stream.on("data", ({ answers }: pb.BatchResponse) => {
      for (const answer of answers) this.#take(Number(answer.id))?.(answer);
    });
    this.#stream.on("error", () => {}); // The status says the same.
    this.#stream.on("status", (status) => this.close(status));
    this.#write();
  }

  #take(id: number): Listener | undefined {
    const listener = this.#open.get(id);
    if (this.#open.delete(id) && !this.#open.size) this.#idle.refresh();
    return listener;
  }

  #put(id: number, method?: string, request?: Uint8Array): void {
    this.#unsent.set(id, create(pb.BatchCallSchema, { id: BigInt(id), method, request }));
    if (this.#writing || !this.#stream) return;
    this.#writing = true;
    setImmediate(() => this.#write()); // By then, all that the last answers have woken has made its calls.
  }

  /** One frame at a time, so that a call can be withdrawn for as long as the server is not reading. */
  #write(): void {
    const frame = create(pb.BatchRequestSchema);
    let room = MAX_REQUEST_BYTES;
    for (const [id, call] of this.#unsent) {
      room -= call.request.length + CALL_OVERHEAD_BYTES;
      if (room < 0 && frame.calls.length) break;
      frame.calls.push(call);
      this.#unsent.delete(id);
    }
    this.#writing = frame.calls.length > 0;
    if (this.#writing) this.#stream?.write(frame, () => setImmediate(() => this.#write()));
  }
}
