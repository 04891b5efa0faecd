/** Which servers to call, and as whom. */
import { readFileSync } from "node:fs";
import { isIPv4 } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { createSecureContext } from "node:tls";
import { BadSettings, Refused } from "./errors.js";
import { refuseUnknown } from "./options.js";

/** Each option but `patienceSeconds` defaults to a variable: `tlsCa` to TURNKEEPER_TLS_CA. */
export interface ConnectOptions {
  /** HOST:PORT, or several with commas between them. Default 127.0.0.1:7411. */
  address?: string;
  /** For a loopback address, the default is the local server's key file. */
  key?: string;
  namespace?: string;
  /** Act as this run. Pass "" to ignore TURNKEEPER_TOKEN. */
  token?: string;
  /** The path of a PEM file of the authorities to trust. The default is Node's own list. */
  tlsCa?: string;
  tlsCert?: string;
  tlsKey?: string;
  /** How long a call tries to reach a server that has never been reached. Default 2. */
  connectTimeoutSeconds?: number;
  /** How long a call is retried through an outage. The default is without end. */
  patienceSeconds?: number;
}

/** Plain data, so that the lease thread can be handed a copy. */
export interface Endpoint {
  addresses: string[];
  key: string;
  keyFile: string;
  namespace: string;
  token: string;
  pems: [ca: string, key: string, cert: string];
  connectTimeoutSeconds: number;
  patienceSeconds: number;
}

export function resolveEndpoint(options: ConnectOptions): Endpoint {
  const { address, key, namespace, token, tlsCa, tlsCert, tlsKey, ...times } = options;
  refuseUnknown(times, ["connectTimeoutSeconds", "patienceSeconds"]);
  const patienceSeconds = times.patienceSeconds ?? Number.POSITIVE_INFINITY;
  const endpoint: Endpoint = {
    addresses: (setting("ADDRESS", address || undefined).match(/[^\s,]+/g) ?? [""]).map(normalAddress),
    key: setting("KEY", key),
    keyFile: join(home(), "key"),
    namespace: setting("NAMESPACE", namespace),
    token: setting("TOKEN", token),
    pems: [readPem("TLS_CA", tlsCa), readPem("TLS_KEY", tlsKey), readPem("TLS_CERT", tlsCert)],
    connectTimeoutSeconds:
      times.connectTimeoutSeconds ?? Number(setting("CONNECT_TIMEOUT") || Math.min(2, patienceSeconds)),
    patienceSeconds,
  };
  // A run's process does not borrow the authority of a key that happens to be in its environment.
  if (endpoint.token && !key) endpoint.key = endpoint.token;
  checkSecret(endpoint.key, endpoint.key === endpoint.token ? "token" : "key");
  if (!endpoint.pems[1] !== !endpoint.pems[2]) {
    throw new BadSettings("Set both TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY, or neither.");
  }
  try {
    if (endpoint.pems[1]) createSecureContext({ key: endpoint.pems[1], cert: endpoint.pems[2] });
  } catch (error) {
    throw new BadSettings(
      `Cannot use TURNKEEPER_TLS_CERT and TURNKEEPER_TLS_KEY: ${(error as Error).message}.`,
    );
  }
  if (Number.isNaN(endpoint.connectTimeoutSeconds)) {
    throw new BadSettings("TURNKEEPER_CONNECT_TIMEOUT must be a number of seconds.");
  }
  if (!fitsHeader(endpoint.namespace)) {
    throw new BadSettings(`The namespace ${JSON.stringify(endpoint.namespace)} is not printable ASCII.`);
  }
  return endpoint;
}

/** The file is read afresh, since a client may start before its server has made the key. */
export function bearer(endpoint: Endpoint, address: string): string {
  if (endpoint.key || !isLoopback(address)) return endpoint.key;
  let key: string;
  try {
    key = readFileSync(endpoint.keyFile, "utf8").trim();
  } catch {
    return ""; // The server's refusal says where a key comes from.
  }
  checkSecret(key, "key");
  return key;
}

export function isLoopback(address: string): boolean {
  const host = address.slice(0, address.lastIndexOf(":"));
  const named = host === "localhost" || host === "[::1]" || address.startsWith("unix:");
  return named || (isIPv4(host) && host.startsWith("127."));
}

export function checkSecret(secret: string, noun: "key" | "token"): void {
  if (fitsHeader(secret)) return;
  throw Refused.of(
    noun === "key" ? "BAD_KEY" : "BAD_TOKEN",
    `The ${noun} is garbled: no ${noun} looks like that. Pass it exactly as it was given out.`,
  );
}

function fitsHeader(text: string): boolean {
  return /^[ -~]{0,4095}$/.test(text);
}

function setting(name: string, given?: string): string {
  return (given ?? process.env[`TURNKEEPER_${name}`] ?? "").trim();
}

function home(): string {
  const named = setting("HOME");
  if (named) return expandTilde(named);
  if (process.platform === "darwin") return join(homedir(), "Library/Application Support/turnkeeper");
  return join(process.env.XDG_DATA_HOME?.trim() || join(homedir(), ".local/share"), "turnkeeper");
}

function expandTilde(path: string): string {
  return path.replace(/^~(?=\/|$)/, homedir);
}

function normalAddress(address: string): string {
  if (address.startsWith("unix:")) return address;
  const match = /^(?:(?:grpc|http):\/\/)?(\[[0-9A-Fa-f:.]+\]|[\w.-]*)(?::(\d{1,5}))?\/?$/.exec(address);
  const [, host = "", port = "7411"] = match ?? [];
  if (!match || Number(port) < 1 || Number(port) > 65535 || /^\d+$/.test(host)) {
    throw new BadSettings(`The address ${JSON.stringify(address)} is not HOST:PORT, such as 127.0.0.1:7411.`);
  }
  return `${host.toLowerCase() || "127.0.0.1"}:${port}`;
}

function readPem(name: string, given?: string): string {
  const path = setting(name, given);
  if (!path) return "";
  let pem: string;
  try {
    pem = readFileSync(expandTilde(path), "utf8");
  } catch (error) {
    throw new BadSettings(`Cannot read ${path} (TURNKEEPER_${name}): ${(error as Error).message}.`);
  }
  if (!pem.includes("-----BEGIN")) throw new BadSettings(`${path} (TURNKEEPER_${name}) is not a PEM file.`);
  return pem;
}
