// The figures beside their targets, as a Markdown table.

const whole = (value) => Math.round(value).toLocaleString("en");
const fine = (value) => value.toFixed(2);
const times = (ours, theirs) => `${fine(ours / theirs)} times`;

function rulesRow(measure, { few, many }) {
  return [
    measure,
    `${whole(many)}/s, ${times(many, few)} the ${whole(few)}/s with 10`,
    "0.8 times",
    many >= 0.8 * few,
  ];
}

function longLogRow(measure, { empty, long }, unit, slowdown = long / empty) {
  return [
    measure,
    `${whole(long)}${unit}; ${whole(empty)}${unit} with an empty log`,
    "within 1.25 times",
    slowdown <= 1.25,
  ];
}

function wholeLogRow(measure, [long, short]) {
  return [
    `${measure}, ${whole(long.records)} records`,
    `${whole(long.rate)}/s (${whole(short.rate)}/s for ${whole(short.records)}); broker ${whole(long.daemon_mb)} MB, ` +
      `CLI ${whole(long.cli_mb)} MB; slowest call meanwhile ${whole(long.worst_call_ms)} ms`,
    "linear, 100,000/s, under 200 MB",
    long.rate >= Math.max(100_000, 0.8 * short.rate) && Math.max(long.daemon_mb, long.cli_mb) < 200,
  ];
}

function vaultRows({ rate, latency_ms: latency }) {
  const allowance = latency.vault + 2 * latency.sync;
  const rateRow = (measure, theirs, factor) => [
    `Gated calls, 64 callers, beside ${measure}`,
    `${whole(rate.opaque)}/s, ${times(rate.opaque, theirs)} its ${whole(theirs)}/s`,
    `${factor} times`,
    rate.opaque >= factor * theirs,
  ];
  return [
    rateRow("Vault's audited write on Raft", rate.raft, 5),
    rateRow(`Vault's audited read from memory (echo ${whole(rate.echo)}/s)`, rate.vault, 1.5),
    rate.baseline && rateRow("the baseline", rate.baseline, 1),
    [
      "Median latency, one caller",
      `${fine(latency.opaque)} ms; Vault's read ${fine(latency.vault)} ms, its write ${fine(latency.raft)} ms, a sync ${fine(latency.sync)} ms, echo ${fine(latency.echo)} ms`,
      `below Vault's read and two syncs, ${fine(allowance)} ms`,
      latency.opaque < allowance,
    ],
    latency.baseline && [
      "Median latency, beside the baseline",
      `${fine(latency.opaque)} ms, ${times(latency.opaque, latency.baseline)} its ${fine(latency.baseline)} ms`,
      "no slower",
      latency.opaque <= latency.baseline,
    ],
  ].filter(Boolean);
}

function startRows([version, { vault, bare, execute, help, mcp }]) {
  const besideBare = (ms) => `${whole(ms)} ms, ${times(ms, bare)} the ${whole(bare)} ms of \`node -e 0\``;
  return [
    [
      `\`opaque execute test.noop\`, cold, on Node ${version}`,
      `${besideBare(execute)}; Vault's CLI ${whole(vault)} ms`,
      "no slower than Vault's CLI",
      execute <= vault,
    ],
    [`\`opaque --help\` on Node ${version}`, besideBare(help), "2 times", help <= 2 * bare],
    [
      `\`opaque-mcp\` on Node ${version}, until its first answer and exit`,
      besideBare(mcp),
      "under 500 ms",
      mcp < 500,
    ],
  ];
}

function logRows(log, { vault: { vault_mb } = {} }) {
  const [early, last] = [log.memory_mb[1], log.memory_mb.at(-1)];
  return [
    longLogRow("Rate with the long log", log.log_rate, "/s", log.log_rate.empty / log.log_rate.long),
    longLogRow("Start-up with the long log", log.start_ms, " ms"),
    longLogRow("`audit tail` with the long log", log.tail_ms, " ms"),
    wholeLogRow("`audit verify`", log.verify),
    wholeLogRow("`evidence export`", log.export),
    ["On disk, for each call", `${whole(log.bytes_per_call)} bytes`, "under 900", log.bytes_per_call < 900],
    [
      `Memory after ${whole(log.calls)} calls`,
      `${whole(last)} MB (${whole(early)} MB after a fifth of them)${vault_mb ? `; Vault ${whole(vault_mb)} MB` : ""}`,
      vault_mb ? "flat, below Vault's" : "flat",
      last < Math.min(vault_mb ?? Number.POSITIVE_INFINITY, 1.1 * early),
    ],
  ];
}

const stallRows = (stalls) =>
  Object.entries(stalls).map(([measure, { ms, worst_ms, peak_mb }]) => [
    measure,
    `slowest other call ${whole(worst_ms)} ms; takes ${whole(ms)} ms; broker ${whole(peak_mb)} MB`,
    "50 ms",
    worst_ms <= 50,
  ]);

const teamRows = ({ rate, latency_ms, locked_us }) => [
  ...[
    ["one broker", "one"],
    ["two brokers", "two"],
  ].map(([what, name]) => [
    `Gated calls on PostgreSQL, 64 callers, ${what}`,
    `${whole(rate[name])}/s, ${times(rate[name], rate.raft)} the ${whole(rate.raft)}/s of Vault's write on Raft`,
    "2 times",
    rate[name] >= 2 * rate.raft,
  ]),
  [
    "Median latency on PostgreSQL, one caller",
    `${fine(latency_ms.one)} ms; Vault's write ${fine(latency_ms.raft)} ms`,
    "no slower",
    latency_ms.one <= latency_ms.raft,
  ],
  [
    "The head is locked, for each call with two brokers",
    `${whole(locked_us)} µs, so one database can carry ${whole(1e6 / locked_us)}/s`,
    "2 times Vault's write",
    1e6 / locked_us >= 2 * rate.raft,
  ],
];

function databaseRows({ clients, rate, query_ms, connect_ms, out_mb_s, in_mb_s }) {
  const beside = ({ opaque, direct, pgbouncer, baseline }, tell) =>
    `${tell(opaque)}; direct ${tell(direct)}, PgBouncer ${tell(pgbouncer)}${baseline ? `, the baseline ${tell(baseline)}` : ""}`;
  return [
    [
      `\`pgbench -S\` in a run, ${clients} clients`,
      beside(rate, (each) => `${whole(each)}/s (${(each / rate.direct).toFixed(3)})`),
      "0.6 times direct",
      rate.opaque >= 0.6 * rate.direct,
    ],
    ["A query of one client", beside(query_ms, (ms) => `${whole(ms * 1000)} µs`)],
    ["The same on a new connection", beside(connect_ms, (ms) => `${fine(ms)} ms`)],
    ["COPY from the server", beside(out_mb_s, (each) => `${whole(each)} MB/s`)],
    ["COPY to the server", beside(in_mb_s, (each) => `${whole(each)} MB/s`)],
  ];
}

function proxyRows({ latency_ms: latency, rate, download_mb_s: download, memory_mb }) {
  const added = (name) => latency[name] - latency.direct;
  const beside = (tell) => `sandbox-runtime ${tell("sandbox_runtime")}, mitmproxy ${tell("mitmproxy")}`;
  const memoryRow = (what, { broker, run }) => [
    `Memory for a ${what} through the proxy`,
    `broker ${whole(broker)} MB more, \`agent run\` ${whole(run)} MB more`,
    "broker under 50 MB more",
    broker < 50,
  ];
  return [
    [
      "Time that the proxy adds to a read, warm connection",
      `${fine(added("opaque"))} ms; ${beside((name) => `${fine(added(name))} ms`)}`,
      "under 1.5 ms",
      added("opaque") < 1.5,
    ],
    [
      "Reads through the proxy, 64 callers",
      `${whole(rate.opaque)}/s, ${times(rate.opaque, rate.mitmproxy)} mitmproxy's; ${beside((name) => `${whole(rate[name])}/s`)}`,
      "2 times",
      rate.opaque >= 2 * rate.mitmproxy,
    ],
    [
      "A large download through the proxy",
      `${whole(download.opaque)} MB/s, ${times(download.opaque, download.direct)} the ${whole(download.direct)} MB/s direct; ${beside((name) => `${whole(download[name])} MB/s`)}`,
      "0.5 times",
      download.opaque >= download.direct / 2,
    ],
    memoryRow("1 GB download", memory_mb.download),
    memoryRow("200 MB upload", memory_mb.upload),
  ];
}

function gitRows({ clone_ms, push_ms, memory_mb: { broker } }) {
  const row = (what, { direct, opaque }) => [
    `A ${what} of 200 MB with git`,
    `${whole(opaque)} ms, ${times(opaque, direct)} the ${whole(direct)} ms direct`,
    "1.3 times",
    opaque <= 1.3 * direct,
  ];
  const memory = ["Memory for those", `broker ${whole(broker)} MB more`, "under 100 MB more", broker < 100];
  return [row("clone", clone_ms), row("push", push_ms), memory];
}

function githubRows({ one, repositories, repository }) {
  const told = ({ ms, handshakes }) =>
    `${whole(ms)} ms and ${handshakes} handshake${handshakes === 1 ? "" : "s"}`;
  const taskRow = (where, { opaque, gh }) => [
    `A task of 100 secrets ${where}, 50 ms away`,
    `${told(opaque)}, ${times(gh.ms, opaque.ms)} as fast as a loop of \`gh secret set\`, with ${told(gh)}`,
    "2 times",
    gh.ms >= 2 * opaque.ms,
  ];
  return [
    [
      "A GitHub write, 50 ms away",
      `${told(one.opaque)}; \`gh\` ${told(one.gh)}`,
      "1 handshake",
      one.opaque.handshakes === 1,
    ],
    taskRow("over 100 repositories", repositories),
    taskRow("in one repository", repository),
  ];
}

/** It has no targets, and a table of its own. */
function doorsTable({ cold_ms, doors, features }) {
  const ms = (value) => (value < 10 ? value.toFixed(1) : whole(value));
  const cell = (sizes, door) => (door in sizes[0] ? sizes.map((each) => ms(each[door])).join(" / ") : "");
  return [
    `\nMedian ms, on the small input / the large one. The CLI's are beyond its cold start of ${whole(cold_ms)} ms.\n`,
    `| Feature | Inputs | ${doors.join(" | ")} |`,
    `|---|---|${"---|".repeat(doors.length)}`,
    ...features.map(
      ({ name, inputs, sizes }) =>
        `| ${name} | ${inputs} | ${doors.map((door) => cell(sizes, door)).join(" | ")} |`,
    ),
  ];
}

const runRow = (measure, { opaque, sandbox_runtime, node }) => [
  measure,
  `${whole(opaque)} ms, ${times(opaque, sandbox_runtime)} sandbox-runtime's ${whole(sandbox_runtime)} ms; bare Node ${whole(node)} ms`,
  "no slower; the goal is 0.5 times",
  opaque <= sandbox_runtime,
];

const ROWS = {
  vault: vaultRows,
  start: (nodes) => Object.entries(nodes).flatMap(startRows),
  rules: ({ rules_rate, denial_rate }) => [
    rulesRow("Gated calls with 10,000 rules", rules_rate),
    rulesRow("Repeated denials by target with 10,000 rules", denial_rate),
  ],
  log: logRows,
  watching: ({ watched, unwatched }) => [
    [
      "One caller, while 15 `task run` of 100 actions wait",
      `${whole(watched)}/s, ${times(watched, unwatched)} the ${whole(unwatched)}/s with none`,
      "0.9 times",
      watched >= 0.9 * unwatched,
    ],
  ],
  task: ({ cli, client, start }) => [
    [
      "A task of 100 listings through the CLI",
      `${whole(cli - start)} ms beyond the ${whole(start)} ms of any command, ${times(cli - start, client)} the ${whole(client)} ms from TypeScript`,
      "within 1.25 times",
      cli - start <= 1.25 * client,
    ],
  ],
  search: ({ records, unfiltered, ...filtered }) =>
    Object.entries(filtered).map(([filter, ms]) => [
      `\`audit tail --${filter}\`, few matches in ${whole(records)} records`,
      `${whole(ms)} ms, ${times(ms, unfiltered)} the ${whole(unfiltered)} ms with no filter`,
      "within 1.25 times",
      ms <= 1.25 * unfiltered,
    ]),
  scope: stallRows,
  plans: stallRows,
  reload: stallRows,
  console: ({ records, calls }) =>
    Object.entries(calls).map(([what, { ms, peak_mb, worst_ms }]) => [
      `${what}, ${whole(records)} records`,
      `${whole(ms)} ms; broker ${whole(peak_mb)} MB; slowest call meanwhile ${whole(worst_ms)} ms`,
      "under 1,000 ms; others wait 50 ms at most",
      ms < 1000 && worst_ms <= 50,
    ]),
  run: ({ start_ms, whole_ms, packages_start_ms }) => [
    runRow("`agent run`, until its command's first output", start_ms),
    runRow("The same, with 9,000 directories in `node_modules`", packages_start_ms),
    runRow("`agent run`, until it has checked the project, summed up and exited", whole_ms),
  ],
  proxy: proxyRows,
  git: gitRows,
  github: githubRows,
  remote: ({ latency_ms: ms, rate }) =>
    ["token", "certificate"].map((way) => [
      `A remote call with a ${way}, warm connection`,
      `${fine(ms[way])} ms, ${times(ms[way], ms.local)} the ${fine(ms.local)} ms of a local one; with 64 callers ${whole(rate[way])}/s and ${whole(rate.local)}/s`,
      "within 1.5 times",
      ms[way] <= 1.5 * ms.local,
    ]),
  team: teamRows,
  database: databaseRows,
};

export function table({ machine, doors, ...parts }) {
  const rows = Object.entries(parts).flatMap(([name, figures]) => ROWS[name](figures, parts));
  return [
    `${machine.cores} cores of ${machine.cpu}, Node ${machine.node}\n`,
    ...(rows.length > 0 ? ["| Measure | Measured | Target | Met |", "|---|---|---|---|"] : []),
    ...rows.map(
      ([measure, measured, target = "", isMet]) =>
        `| ${measure} | ${measured} | ${target} | ${target && (isMet ? "yes" : "no")} |`,
    ),
    ...(doors ? doorsTable(doors) : []),
  ].join("\n");
}
