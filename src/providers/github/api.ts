import { lowerCase, type Spelling, withTraits } from "../../canonical/spelling.js";
import { invalid, type OpaqueError } from "../../contract/error.js";
import type { Advice } from "../../http/failure.js";
import { rejected } from "../../http/failure.js";
import { inPassing, type Passing } from "../../http/retry.js";
import { Refusal, type TransportError } from "../../http/transport.js";
import type { Reading } from "../../secrets/store.js";
import { type RestApi, restApi } from "../rest.js";
import type { TokenSettings } from "../token-settings.js";

/** Enterprise Server 3.9 and later know this version too. */
const API_VERSION = "2022-11-28";

/** A URL parser would resolve the dots, and the request would go somewhere that policy never saw. */
const NOT_A_REPOSITORY = /\/\.\.?$|\.git$/;

export const repoSpelling: Spelling = withTraits(lowerCase, { refuses: NOT_A_REPOSITORY });

export function repositoryPath(repo: string): string {
  if (NOT_A_REPOSITORY.test(repo)) {
    throw invalid("repo is not a repository's name.", "Write OWNER/NAME as GitHub shows it, without .git.");
  }
  return `/repos/${repo}`;
}

export type WithToken<P> = P & { readonly github_token_ref: string };

/** GitHub answers 403 for a rate limit too. For a secondary one, only its words may say so. */
function isRateLimit({ reply }: TransportError): boolean {
  if (reply?.status !== 403) return reply?.status === 429;
  const { headers, body } = reply;
  return (
    headers["x-ratelimit-remaining"] === "0" ||
    "retry-after" in headers ||
    /rate limit|abuse detection/i.test(body.toString())
  );
}

/** GitHub may ban a client that comes back within a minute of a rate limit, unless it named a shorter wait. */
const mayPass: Passing = (error) =>
  isRateLimit(error) ? "retry-after" in (error.reply?.headers ?? {}) : inPassing(error);

/** Under an old name, GitHub does nothing but point at another path: with 301 for a read, and 307 for a write. */
function hasMoved(error: TransportError, url: string): boolean {
  if (error.status !== 301 && error.status !== 307) return false;
  const location = error.reply?.headers.location ?? "";
  return URL.canParse(location, url) && new URL(location, url).pathname !== new URL(url).pathname;
}

type About = Omit<Advice, "provider">;

function explain(error: TransportError, about: About): OpaqueError | undefined {
  if (isRateLimit(error)) {
    const hint = "GitHub is limiting its requests. Wait a minute or more, then ask again.";
    return rejected(`The token ${about.credential} has met a rate limit.`, hint);
  }
  if (!(error instanceof Refusal)) return undefined;
  return rejected(
    `GitHub says that ${about.resource} has moved, and did nothing.`,
    "Its repository or owner was renamed or transferred. Ask again with the new name.",
  );
}

export async function connect(reading: Reading, settings: TokenSettings, about: About): Promise<RestApi> {
  return restApi(reading, settings.apiUrl, settings.route, await reading.secret(about.credential), {
    ...about,
    provider: "GitHub",
    headers: (token) => ({
      accept: "application/vnd.github+json",
      authorization: `Bearer ${token}`,
      "x-github-api-version": API_VERSION,
    }),
    passing: mayPass,
    didNothing: hasMoved,
    explain: (error) => explain(error, about),
  });
}
