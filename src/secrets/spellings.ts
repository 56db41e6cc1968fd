// The ways in which a reply may write a secret. Letter case is left to the search, which ignores it.
import type { Secret } from "./secret.js";

/** Anything shorter turns up by chance. Masking it would damage replies, and so show what it is. */
export const MIN_SECRET_BYTES = 8;

const hexOf = (character: string): string => character.charCodeAt(0).toString(16).padStart(2, "0");

/** The characters that the bytes alone decide, at each of the three places where they can begin in a longer text. */
const base64Parts = (bytes: Buffer): string[] =>
  [0, 1, 2].map((before) =>
    Buffer.concat([Buffer.alloc(before), bytes])
      .toString("base64")
      .slice(Math.ceil((before * 4) / 3), Math.floor(((before + bytes.length) * 4) / 3)),
  );

type Change = (text: string) => string;

/** Each form with one of each list's changes, or with none. */
const varied = (form: string, ...choices: readonly (readonly Change[])[]): string[] =>
  choices.reduce(
    (forms, changes) => [
      ...new Set(forms.flatMap((each) => [each, ...changes.map((change) => change(each))])),
    ],
    [form],
  );

const swap =
  (from: string, to: string): Change =>
  (text) =>
    text.replaceAll(from, to);

/** By its last character, since a quotation mark already has a backslash. */
const asUnits =
  (unsafe: RegExp): Change =>
  (json) =>
    json.replace(unsafe, (each) => `\\u${hexOf(each.slice(-1)).padStart(4, "0")}`);

const fromUtf8: Change = (bytes) => Buffer.from(bytes, "latin1").toString();

const JSON_CHOICES: Change[][] = [
  [swap("/", "\\/")],
  [/[<>&]/g, /[<>&'+]/g, /[<>&'=]/g, /[<>&'+`]|\\"/g].map(asUnits),
  [(json) => asUnits(/[^ -~]/g)(fromUtf8(json))],
];
const URL_UNSAFE = [/[^\w.~-]/g, /[^\w.~/-]/g, /[^\w.*-]/g, /[^\w.~!*'()-]/g, /[^\w.~!*'();/?:@&=+$,#-]/g];
const XML_CHOICES: Change[][] = [
  ["&quot;", "&#34;"].map((entity) => swap('"', entity)),
  ["&apos;", "&#39;", "&#039;", "&#x27;"].map((entity) => swap("'", entity)),
];
/** In single quotes, as bash's `set -x` and Python have it; in double quotes; and as bash's `printf %q` does. */
const SHELL_CHOICES: Change[] = [
  ...["'\\''", `'"'"'`].map((quote) => swap("'", quote)),
  ...[/["$`\\]/g, /[ !"$&'()*,;<>?[\\\]^`{|}]/g].map(
    (unsafe) => (text: string) => text.replace(unsafe, "\\$&"),
  ),
];

/** As it is, and as shells and the JSON, URL and XML writers of common languages have it. Each character here is a byte. */
function writtenForms(text: string): string[] {
  if (/^[\w.-]*$/.test(text)) return [text];
  const urls = URL_UNSAFE.map((unsafe) => text.replace(unsafe, (each) => `%${hexOf(each)}`));
  const xml = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return [
    ...varied(text, SHELL_CHOICES),
    ...varied(JSON.stringify(text).slice(1, -1), ...JSON_CHOICES),
    ...urls.flatMap((url) => varied(url, [swap("%20", "+")])),
    ...varied(xml, ...XML_CHOICES),
  ];
}

/** The ways to write a text as a whole, however short it is and however many lines it has. */
export const spellingsOfText = (text: string): string[] =>
  [...new Set(writtenForms(Buffer.from(text).toString("latin1")))].map(fromUtf8);

/** In base64 and in hex, with or without the white space at its ends. */
export function encodingsOf(bytes: Buffer): string[] {
  const text = bytes.toString("latin1");
  return varied(text, [(whole) => whole.trim()])
    .map((each) => Buffer.from(each, "latin1"))
    .flatMap((each) => [
      ...base64Parts(each).flatMap((part) => [part, part.replaceAll("+", "-").replaceAll("/", "_")]),
      each.toString("hex"),
    ])
    .filter(({ length }) => length >= MIN_SECRET_BYTES);
}

/** Without those that frame a key in PEM. */
const linesOf = (text: string): string[] =>
  text.split(/[\r\n]+/).filter((line) => line.length >= MIN_SECRET_BYTES && !line.startsWith("-----"));

/** A line of a key in PEM is a secret by itself. A line of another file may well be an ordinary name. */
export const keyLinesIn = (text: string): string[] => (text.startsWith("-----BEGIN ") ? linesOf(text) : []);

/**
 * None has a line break, so a value of several lines is found line by line, however they are joined. In escaped form
 * it is found whole, or by a key's lines: every form of every line of a long file would slow the search tenfold.
 */
export function spellingsOf(secrets: readonly Secret[]): Buffer[] {
  const spellings = secrets.flatMap((secret) => {
    const bytes = secret.exposeBytes();
    const text = bytes.toString("latin1");
    const keyLines = keyLinesIn(text.trim());
    const escapable = keyLines.length > 0 ? keyLines : varied(text, [(whole) => whole.trim()]);
    return [...linesOf(text), ...escapable.flatMap(writtenForms), ...encodingsOf(bytes)];
  });
  return [...new Set(spellings)]
    .filter((spelling) => spelling.length >= MIN_SECRET_BYTES && !/[\r\n]/.test(spelling))
    .map((spelling) => Buffer.from(spelling, "latin1"));
}
