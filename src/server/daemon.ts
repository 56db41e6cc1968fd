import { setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import type { Logger } from "pino";
import { AgentService } from "../../gen/opaque/v1/agent_pb.js";
import { ApiService } from "../../gen/opaque/v1/api_service_pb.js";
import { AuditService } from "../../gen/opaque/v1/audit_pb.js";
import { BrokerService } from "../../gen/opaque/v1/broker_pb.js";
import { ExecuteService } from "../../gen/opaque/v1/execute_pb.js";
import { ReviewService } from "../../gen/opaque/v1/review_pb.js";
import { ScopeService } from "../../gen/opaque/v1/scope_pb.js";
import { TaskService } from "../../gen/opaque/v1/task_pb.js";
import { ToolService } from "../../gen/opaque/v1/tool_pb.js";
import type { Caller } from "../../gen/plain.js";
import { loadConfig } from "../config/config.js";
import { loadUnsignedPolicy } from "../config/policy-file.js";
import type { OpaqueError } from "../contract/error.js";
import { checkSocketPath, type Environment } from "../contract/socket.js";
import { createGate } from "../gate/gate.js";
import { createRunningAttempts } from "../gate/running.js";
import { type Clock, isoTime } from "../host/clock.js";
import { watchDesktop } from "../host/desktop.js";
import { findHome } from "../host/home.js";
import { type Libc, loadLibc } from "../host/libc.js";
import { VERSION } from "../host/version.js";
import { ALONE, beatOf, startHeartbeat } from "../ledger/heartbeat.js";
import { openLedger } from "../ledger/ledger.js";
import type { Start } from "../ledger/lifecycle.js";
import { startNotifier } from "../notify/notifier.js";
import { createScopes } from "../plans/scopes.js";
import { createTasks } from "../plans/tasks.js";
import { decidingRule } from "../policy/decide.js";
import { isAsDeclared } from "../providers/database/handler.js";
import { createInvitations } from "../review/invitations.js";
import { createNativePrompts } from "../review/native.js";
import { createReviews } from "../review/reviews.js";
import { deriveBrokerKeys } from "../signing/broker-keys.js";
import type { Enrolment } from "../signing/reviewer.js";
import { startFeeds } from "../sinks/feeds.js";
import { startWitnesses } from "../witness/witnesses.js";
import { accessOf } from "./access.js";
import { type AgentSockets, openAgentSockets } from "./agent-sockets.js";
import type { Broker } from "./broker.js";
import { createConnections } from "./connections.js";
import { createDatabaseDoor } from "./database/door.js";
import { addDiscovery } from "./discovery.js";
import { openingOf } from "./ledger-opening.js";
import { createListener } from "./listener.js";
import { type PolicySource, startPolicySource } from "./policy-source.js";
import { createApiProxy } from "./proxy/proxy.js";
import { createRouter } from "./rpc.js";
import { agentService } from "./services/agent.js";
import { apiService } from "./services/api.js";
import { auditService } from "./services/audit.js";
import { brokerService } from "./services/broker.js";
import { executeService } from "./services/execute.js";
import { reviewService } from "./services/review.js";
import { scopeService } from "./services/scope.js";
import { taskService } from "./services/task.js";
import { toolService } from "./services/tool.js";
import { callersGroup, lockHome, readFirstReviewer } from "./state.js";

const SWEEP_EVERY_MS = 1000;

interface DaemonOptions {
  readonly env: Environment;
  readonly clock: Clock;
  readonly log: Logger;
  /** Makes this key the only reviewer. */
  readonly resetReviewers?: Enrolment;
  /** After a restore: the people and keys that are still reviewers. */
  readonly confirmReviewers?: readonly string[];
}

export interface Daemon {
  readonly socket: string;
  readonly policy: PolicySource;
  /** Lets attempts in flight finish, then closes everything. */
  stop(): Promise<void>;
  /** Ends the commands that are running, and whatever else has not been sent. */
  hurry(): void;
}

/** Registers what undoes a step of starting. They run in reverse. */
type OnStop = (undo: () => unknown) => void;

export async function startDaemon(options: DaemonOptions): Promise<Daemon> {
  const steps: (() => unknown)[] = [];
  const onStop: OnStop = (undo) => void steps.push(undo);
  async function stop(): Promise<void> {
    for (const undo of steps.splice(0).reverse()) await undo();
  }
  try {
    const libc = loadLibc();
    const broker = await openBroker(options, libc, onStop);
    await serve(broker, libc, options, onStop);
    const hurry = (): void => broker.running.revokeAll("the broker is stopping");
    return { socket: broker.config.socket, policy: broker.policySource, stop, hurry };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function openBroker(
  { env, clock, log, resetReviewers, confirmReviewers }: DaemonOptions,
  libc: Libc,
  onStop: OnStop,
): Promise<Broker> {
  const home = findHome(env);
  const stopped = new AbortController();
  onStop(() => stopped.abort());
  const config = loadConfig(home, env, stopped.signal);
  const group = callersGroup(home, config);
  const firstPolicy = config.bundle ? undefined : await loadUnsignedPolicy(home.policy, config);
  for (const warning of firstPolicy?.warnings ?? []) log.warn(warning);
  checkSocketPath(config.socket);

  onStop(lockHome(home, libc));
  // Nothing is lost if this fails, and what needs no stored secret still works.
  await config.keychain
    .migrate?.()
    .catch((error: OpaqueError) => log.error(`${error.message} ${error.hint}`));
  const opening = await openingOf(home, config);
  const keys = deriveBrokerKeys(opening.seed);
  const opened = await openLedger(opening, clock, watchDesktop(env));
  onStop(opened.close);
  let inForce: PolicySource | undefined;
  const isOffered = (operation: string): boolean =>
    inForce?.current().catalog.entries.has(operation) === true;
  const counted = config.metrics && (await import("./metrics/counters.js")).countWork(opened, isOffered);
  const ledger = counted?.ledger ?? opened;
  const following = new AbortController();
  setMaxListeners(0, following.signal);
  onStop(() => following.abort());

  const { size } = await ledger.head();
  let reviewer: Start["reviewer"];
  if (resetReviewers) reviewer = { only: resetReviewers, cause: "reset" };
  else if (size === 0) reviewer = { only: readFirstReviewer(home), cause: "first" };
  const lastsMs = opening.postgres?.heartbeatMs;
  const { isUnconfirmed } = await ledger.start({
    version: VERSION,
    beat: lastsMs ? beatOf(lastsMs) : undefined,
    reviewer,
    confirmed: confirmReviewers,
  });
  if (isUnconfirmed)
    log.warn("restored from a backup: nothing is approved or written until a start with --confirm-reviewers");
  onStop(() => ledger.stop().catch(() => log.error("cannot record the stop")));

  // A failure here also fails every call, which is where it is reported.
  const sweep = async (): Promise<unknown> => (await ledger.sweep()) && sweep();
  const sweeper = setInterval(() => sweep().catch(() => {}), SWEEP_EVERY_MS);
  onStop(() => clearInterval(sweeper));

  const heartbeat = lastsMs ? await startHeartbeat(ledger, lastsMs, () => inForce?.current().digest) : ALONE;
  onStop(heartbeat.stop);

  const running = createRunningAttempts(ledger, heartbeat, following.signal);
  const policySource = await startPolicySource(ledger, home, config, firstPolicy, { clock, log }, (next) => {
    running.revoke(
      "the policy now denies it",
      ({ request }) => !decidingRule(next, request.caller, request.action.subject)?.allow,
    );
    running.revoke(
      "its database's declaration has changed",
      ({ request: { action } }) =>
        action.subject.session === true && !isAsDeclared(next.databases, action.subject.params),
    );
  });
  inForce = policySource;
  onStop(policySource.stop);
  const native = createNativePrompts(ledger, policySource.current, keys.identity, env, log, following.signal);
  const notifier = startNotifier(ledger, config, { env, clock, log }, following.signal);
  const feeds = await startFeeds(ledger, config, log);
  onStop(feeds.stop);
  const onRefusal = (): void => void running.revoke("a witness refuses the ledger", () => true);
  const witnesses = await startWitnesses(ledger, config, keys.identity, { log, onRefusal });
  onStop(witnesses.stop);
  const parts = {
    ledger,
    heartbeat,
    witnesses,
    running,
    reviews: createReviews(ledger, following.signal),
    policy: policySource.current,
  };
  const core = { ...parts, gate: createGate({ ...parts, log }) };
  const plans = { tasks: createTasks(core), scopes: createScopes(core) };
  return {
    ...core,
    ...plans,
    home,
    config,
    group,
    keys,
    native,
    notifier,
    invitations: createInvitations(ledger, keys),
    isUnconfirmed,
    feeds,
    counters: counted?.counters,
    policySource,
    startedAt: isoTime(clock()),
  };
}

async function serve(
  broker: Broker,
  libc: Libc,
  { clock, log }: DaemonOptions,
  onStop: OnStop,
): Promise<void> {
  const router = createRouter(
    ({ agent_run }) => (agent_run === undefined ? undefined : broker.ledger.confirmAgent(agent_run)),
    log,
  );
  const connections = createConnections(router);
  const owner = process.geteuid?.();
  const acceptCalls = (socket: Socket, caller: Caller): void =>
    connections.accept(socket, accessOf(caller, broker.config, owner));
  const listener = createListener(acceptCalls, libc, broker.group);
  const proxy = createApiProxy(broker, log);
  const databases = createDatabaseDoor(broker, log);
  router.add(ExecuteService, executeService(broker));
  router.add(TaskService, taskService(broker));
  router.add(ScopeService, scopeService(broker));
  router.add(ToolService, toolService(broker));
  router.add(ApiService, apiService(broker));
  router.add(ReviewService, reviewService(broker));
  router.add(
    AgentService,
    agentService(broker, proxy, () => agentSockets),
  );
  router.add(AuditService, auditService(broker));
  router.add(BrokerService, brokerService(broker));
  const isServing = (): boolean =>
    !router.isDraining() && !broker.heartbeat.trouble() && !broker.witnesses.refusal();
  addDiscovery(router, isServing);

  let stopRemote: (() => void) | undefined;
  let stopListening: (() => void) | undefined;
  if (broker.config.metrics && broker.counters) {
    const { serveMetrics } = await import("./metrics/port.js");
    const isReady = (): boolean => stopListening !== undefined && isServing();
    onStop(await serveMetrics(broker.config.metrics, broker, broker.counters, isReady));
  }
  onStop(async () => {
    router.drain();
    proxy.drain();
    databases.drain();
    await broker.tasks.idle();
    await broker.running.idle();
    // Only now, so that a health check hears that the broker is stopping.
    stopListening?.();
    stopRemote?.();
    await Promise.all([connections.close(), proxy.close(), databases.close()]);
  });
  const listeners = {
    calls: listener,
    proxy: createListener(proxy.accept, libc, broker.group),
    databases: createListener(databases.accept, libc, broker.group),
  };
  const agentSockets: AgentSockets = await openAgentSockets(broker.ledger, listeners, broker.config.socket);
  onStop(agentSockets.close);
  if (broker.config.console) {
    const { startConsole } = await import("./console.js");
    onStop(await startConsole(broker.config.console, broker, connections, { clock, log }));
  }
  if (broker.config.listen) {
    const { listenRemotely } = await import("./remote/listen.js");
    const doors = { Calls: acceptCalls, Proxy: proxy.accept, Databases: databases.accept };
    stopRemote = await listenRemotely(broker.config.listen, broker, connections, doors, { clock, log });
  }
  stopListening = await listener.listen(broker.config.socket);
}
