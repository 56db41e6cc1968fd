// What the console answers to anyone: its page, which holds no data, and the headers of every answer.
import { readFileSync } from "node:fs";
import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { builtPath } from "../host/built.js";

const FILES: [path: string, name: string, type: string][] = [
  ["/", "index.html", "text/html"],
  ["/app.js", "app.js", "text/javascript"],
  ["/app.css", "app.css", "text/css"],
  ["/icon.svg", "icon.svg", "image/svg+xml"],
];

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
  // Or nginx would hold a stream's messages back.
  "x-accel-buffering": "no",
};

export function refuse(response: ServerResponse, status: number, why: string): void {
  response.writeHead(status, { "content-type": "text/plain" }).end(`${why}\n`);
}

interface Asset {
  readonly type: string;
  readonly body: Buffer;
  readonly packed: Buffer;
}

function send({ type, body, packed }: Asset, { headers }: IncomingMessage, response: ServerResponse): void {
  const takesGzip = /\bgzip\b/.test(headers["accept-encoding"] ?? "");
  if (takesGzip) response.setHeader("content-encoding", "gzip");
  response.writeHead(200, { "content-type": `${type}; charset=utf-8` }).end(takesGzip ? packed : body);
}

/** Serves the page, and hands `call` whatever else the page at `origin` asks. No other page may ask anything. */
export function site(origin: () => string, call: RequestListener): RequestListener {
  const assets = builtPath("console");
  const files = new Map(
    FILES.map(([path, name, type]) => {
      const body = readFileSync(join(assets, name));
      return [path, { type, body, packed: gzipSync(body) }];
    }),
  );
  return (request: IncomingMessage, response): void => {
    for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
    // Mail and chat programs add queries to links, and a proxy's health check may ask for the head alone.
    const [path = ""] = request.url?.split("?") ?? [];
    const file = request.method === "GET" || request.method === "HEAD" ? files.get(path) : undefined;
    if (file) send(file, request, response);
    else if (request.headers.origin === origin()) call(request, response);
    else refuse(response, 403, "Only the console's own page may call it.");
  };
}
