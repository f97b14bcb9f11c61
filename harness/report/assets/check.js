// Checks a pasted record's hash: the SHA-256 of all but `integrity`, with keys sorted, no spaces and non-ASCII raw.
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s"{}[\],:]+/g;

// JSON.parse would round a large integer and keep only the last of two equal keys, so this works from the tokens.
function canonical(tokens, top) {
  const token = tokens.pop();
  if (token !== "{" && token !== "[") return scalar(token);
  const members = new Map();
  while (tokens.at(-1) !== "}" && tokens.at(-1) !== "]") {
    const key = token === "{" ? JSON.parse(tokens.pop()) : members.size;
    if (members.has(key)) throw new Error(`the key ${key.slice(0, 80)} is given twice`);
    members.set(key, canonical(tokens, false));
  }
  tokens.pop();
  if (token === "[") return `[${[...members.values()]}]`;
  const keys = [...members.keys()].filter((key) => !top || key !== "integrity").sort(byCodePoint);
  return `{${keys.map((key) => `${JSON.stringify(key)}:${members.get(key)}`)}}`;
}

function scalar(token) {
  if (/^-?\d+[.eE]/.test(token)) throw new Error("it holds a decimal number, which a Studyseal record never does");
  return token.startsWith('"') ? JSON.stringify(JSON.parse(token)) : token;
}

function byCodePoint(...keys) {
  const [a, b] = keys.map((key) => Array.from(key, (c) => c.codePointAt(0).toString(16).padStart(6, "0")).join(""));
  return a < b ? -1 : 1;
}

async function digestOf(text) {
  if (!crypto.subtle) throw new Error("browsers hash only on a page from a file or from https");
  const bytes = new TextEncoder().encode(canonical(text.match(JSON_TOKEN).reverse(), true));
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function judge(text) {
  const record = JSON.parse(text);
  const stated = record?.integrity?.bundle_sha256;
  if (typeof stated !== "string") throw new Error("it is not one record with an integrity.bundle_sha256");
  const digest = await digestOf(text);
  if (digest !== stated) return ["failed", "Does not match", `The record hashes to ${digest}, not to what it states.`];
  const listed = episodes.get(String(record.submission_id).split(":")[1]);
  const ours = listed?.record && JSON.parse(listed.record);
  if (!ours || ours.submission_id !== record.submission_id) {
    const words = "It is not a record that this page lists, and anyone can change a record and hash it again.";
    return ["partial", "Matches its own hash only", words];
  }
  const link = el("a", { href: episodeLink(listed.id) }, listed.task);
  return digest === (await digestOf(listed.record))
    ? ["verified", "Matches", ["The hash is right, and this is the record that this page lists for ", link, "."]]
    : ["failed", "Differs from this run", ["Its own hash is right, but this page lists another record for ", link, "."]];
}

async function drawCheck() {
  const text = byId("pasted").value;
  const unread = (error) => ["failed", "Cannot be checked", `${error.message}. \`studyseal verify FILE\` says more.`];
  const [tone, title, words] = text.trim() ? await judge(text).catch(unread) : [];
  if (text !== byId("pasted").value) return;
  byId("checked").className = tone ? `banner ${tone}` : "";
  byId("checked").replaceChildren(el("strong", {}, title), el("span", {}, words));
}

function checkPasted(text) {
  byId("pasted").value = text;
  byId("pasted").focus();
  drawCheck();
}

on(byId("pasted"), "input", drawCheck);
