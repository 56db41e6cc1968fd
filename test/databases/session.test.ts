// A connection that is handed to a relay's thread must not be left open if that thread never takes it up.
import { once } from "node:events";
import { MessageChannel } from "node:worker_threads";
import { expect, test } from "vitest";
import { openSocketPair } from "../../src/host/pipe.js";
import { startSession } from "../../src/server/database/session.js";

test("a connection is closed if its thread ends before it reads the order", async () => {
  const [ours, theirs] = openSocketPair();
  const { port1, port2 } = new MessageChannel();
  const started = startSession(port1, {}, ours, new AbortController().signal);
  port2.close();
  await expect(started).rejects.toThrow("closed the connection");
  expect(await theirs.toArray()).toEqual([]);
});

test("a login that is abandoned before its thread has started is never ordered", async () => {
  const [ours, theirs] = openSocketPair();
  const { port1, port2 } = new MessageChannel();
  const orders = [];
  port2.on("message", ({ kind }) => orders.push(kind));
  const started = startSession(port1, {}, ours, AbortSignal.abort());
  await once(port2, "message");
  port2.close();
  await expect(started).rejects.toThrow("closed the connection");
  expect([orders, await theirs.toArray()]).toEqual([["cut"], []]);
});
