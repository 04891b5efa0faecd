/** User content, on its way to the server and back. */
import { inspect } from "node:util";
import { create, isMessage } from "@bufbuild/protobuf";
import { BodyMissing, Refused } from "./errors.js";
import * as pb from "./proto.js";

const MAX_BODY_BYTES = 1 << 20;

/** Stands for the output of an effect that happened, but whose output could not be stored. */
const NOT_STORED = "text/x-turnkeeper-not-stored";

const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });

/** Bytes with a content type. An empty type means plain UTF-8 text. */
export class Body {
  constructor(readonly proto: pb.Body = create(pb.BodySchema)) {}

  /** Wrap text, bytes or a JSON value, to send it under a content type of your choice. */
  static of(content: unknown, contentType?: string): Body {
    const proto = encode(content);
    proto.contentType = contentType ?? proto.contentType;
    return new Body(proto);
  }

  get contentType(): string {
    return this.proto.contentType;
  }

  /** The bytes as they were sent. Throws `BodyMissing` rather than pass off a gap as an empty body. */
  get data(): Uint8Array {
    const gap = this.#gap();
    if (gap !== undefined) throw new BodyMissing(gap);
    return this.proto.data;
  }

  get text(): string {
    return utf8.decode(this.data);
  }

  json<T = unknown>(): T {
    return JSON.parse(this.text.replace(/^\ufeff/, ""));
  }

  /** The text or, in brackets, why there is none. */
  toString(): string {
    const gap = this.#gap();
    return gap === undefined ? this.text : `(${gap})`;
  }

  toJSON(): string {
    return this.toString();
  }

  [inspect.custom](): string {
    return `Body(${inspect(this.toString(), { maxStringLength: 80 })})`;
  }

  #gap(): string | undefined {
    const { data, contentType, erased, ref, size } = this.proto;
    if (contentType === NOT_STORED) return utf8.decode(data);
    if (data.length) return undefined;
    if (erased) return "The body was erased.";
    return ref && size ? `The body of ${size} bytes was left out. Fetch it with GetBody.` : undefined;
  }
}

/** A `body`, and shortcuts to it. */
export interface HasBody extends Pick<Body, "text" | "data" | "json"> {
  readonly body: Body;
}

// biome-ignore lint/suspicious/noExplicitAny: TypeScript asks for this in a mixin
type Class<Instance> = new (...parameters: any[]) => Instance;

const HAS_BODY = Symbol();

/** Add the shortcuts to a class. Its subclass sets `body`. */
export function withBody<Base extends Class<object>>(base: Base): Base & Class<HasBody> {
  return class extends base {
    declare readonly body: Body;

    get text(): string {
      return this.body.text;
    }

    get data(): Uint8Array {
      return this.body.data;
    }

    json<T = unknown>(): T {
      return this.body.json<T>();
    }

    [HAS_BODY](): void {}
  };
}

/** Text as UTF-8, bytes as they are, `undefined` and `null` as nothing, and any other value as JSON. */
export function encode(content: unknown): pb.Body {
  const [data, contentType] = serialize(content);
  if (data.length > MAX_BODY_BYTES) {
    throw Refused.of(
      "TOO_LARGE",
      `The body has ${data.length} bytes, and the limit is ${MAX_BODY_BYTES} (1 MiB). ` +
        "Store it elsewhere and pass its address.",
    );
  }
  return create(pb.BodySchema, { data, contentType });
}

function serialize(content: unknown): [Uint8Array, string] {
  if (typeof content === "string") return [Buffer.from(content), ""];
  if (content === undefined || content === null) return [new Uint8Array(), ""];
  if (content instanceof Body) return [content.data, content.contentType];
  if (HAS_BODY in Object(content)) return serialize((content as HasBody).body);
  if (content instanceof ArrayBuffer) return serialize(new Uint8Array(content));
  if (ArrayBuffer.isView(content)) {
    return [
      new Uint8Array(content.buffer, content.byteOffset, content.byteLength),
      "application/octet-stream",
    ];
  }
  return [Buffer.from(JSON.stringify(content, refuseLoss)), "application/json"];
}

/** `JSON.stringify` would write each of these as `{}` or `null`, or leave it out. */
function refuseLoss(_key: string, value: unknown): unknown {
  const lossy =
    value instanceof Map ||
    value instanceof Set ||
    value instanceof Promise ||
    typeof value === "function" ||
    (typeof value === "number" && !Number.isFinite(value));
  if (lossy) throw new TypeError(`JSON cannot hold ${inspect(value, { depth: -1 })}.`);
  return value;
}

/** An error's text. This cannot fail, since nothing would be left to report that with. */
export function encodeError(error: unknown): pb.Body {
  const text = typeof error === "string" || error instanceof Error ? String(error) : inspect(error);
  return create(pb.BodySchema, { data: Buffer.from(text).subarray(0, MAX_BODY_BYTES) });
}

/** An output that cannot be stored must not hide that its effect happened. */
export function encodeOutput(output: unknown): pb.Body {
  if (output instanceof Error) return encodeError(output);
  try {
    return encode(output);
  } catch (error) {
    return { ...encodeError(`The effect's output could not be stored: ${error}`), contentType: NOT_STORED };
  }
}

/** The bodies anywhere in a message whose data the server left out and still has. */
export function leftOut(value: unknown): pb.Body[] {
  if (isMessage(value, pb.BodySchema)) return value.ref && !value.data.length && !value.erased ? [value] : [];
  return Array.isArray(value) || isMessage(value) ? Object.values(value).flatMap(leftOut) : [];
}
