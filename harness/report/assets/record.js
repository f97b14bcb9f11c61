// What `studyseal verify` demands of one record: the shape in record.schema.json, a status that fits its verifier's
// result, and its own hash. That is the SHA-256 of all but `integrity`, with keys sorted, no spaces and non-ASCII raw.
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s"{}[\],:]+/g;
// Python stops at about ten times this depth, and at integers of over 4,300 digits. No record comes near either.
const MOST_DEPTH = 100;
const MOST_DIGITS = 4300;
// The schema's `\S` as Python reads it, since the two languages differ on what a space is.
const NOT_SPACE = "[^\\p{White_Space}\\x1c-\\x1f]";

// JSON.parse would round a large integer and keep only the last of two equal keys, so this works from the tokens.
function canonical(tokens, depth) {
  const token = tokens.pop();
  if (token !== "{" && token !== "[") return scalar(token);
  if (depth > MOST_DEPTH) throw new Error("It is nested too deeply");
  const members = new Map();
  while (tokens.at(-1) !== "}" && tokens.at(-1) !== "]") {
    const key = token === "{" ? JSON.parse(scalar(tokens.pop())) : members.size;
    if (members.has(key)) throw new Error(`The key ${key.slice(0, 80)} is given twice`);
    members.set(key, canonical(tokens, depth + 1));
  }
  tokens.pop();
  if (token === "[") return `[${[...members.values()]}]`;
  const keys = [...members.keys()].filter((key) => depth || key !== "integrity").sort(byCodePoint);
  return `{${keys.map((key) => `${JSON.stringify(key)}:${members.get(key)}`)}}`;
}

function scalar(token) {
  if (token.startsWith('"')) {
    if (/\p{Surrogate}/u.test(JSON.parse(token))) throw new Error("It holds half a character, which UTF-8 cannot");
    return JSON.stringify(JSON.parse(token));
  }
  if (/^-?\d+[.eE]/.test(token)) throw new Error("It holds a decimal number, which a Studyseal record never does");
  if (token.length > MOST_DIGITS) throw new Error("It holds too long a number");
  return token === "-0" ? "0" : token;
}

function byCodePoint(...keys) {
  const [a, b] = keys.map((key) => Array.from(key, (c) => c.codePointAt(0).toString(16).padStart(6, "0")).join(""));
  return a < b ? -1 : 1;
}

async function digestOf(text) {
  if (!crypto.subtle) throw new Error("Browsers hash only on a page from a file or from https");
  const bytes = new TextEncoder().encode(canonical(text.match(JSON_TOKEN).reverse(), 0));
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

const typeOf = (value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value);

// Each keyword that the schema uses, as a function that gives the value's problem, if it has one.
const KEYWORDS = {
  $ref: (name, value, path) => schemaProblem(data.schema.$defs[name.split("/").at(-1)], value, path),
  type: (types, value, path) => ![types].flat().includes(typeOf(value)) && `${path} is no ${[types].flat().join(" or ")}`,
  enum: (allowed, value, path) => !allowed.includes(value) && `${path} is none of ${allowed.join(", ")}`,
  maxLength: (most, value, path) => value.length > most && `${path} is too long`,
  pattern: (source, value, path) => !new RegExp(source.replace("\\S", NOT_SPACE), "u").test(value) && `${path} is blank or malformed`,
  required: (keys, value, path) => keys.map((key) => !Object.hasOwn(value, key) && `${path} lacks ${key}`).find(Boolean),
  additionalProperties: (allowed, value, path, { properties }) =>
    Object.keys(value).map((key) => !allowed && !Object.hasOwn(properties, key) && `${path} has the extra field ${key.slice(0, 80)}`).find(Boolean),
  properties: (schemas, value, path) =>
    Object.keys(schemas).map((key) => Object.hasOwn(value, key) && schemaProblem(schemas[key], value[key], `${path}.${key}`)).find(Boolean),
};

// The keywords are tried in the order above, so the later ones see only values of the right type.
function schemaProblem(schema, value, path) {
  for (const [keyword, problemOf] of Object.entries(KEYWORDS)) {
    const problem = keyword in schema && problemOf(schema[keyword], value, path, schema);
    if (problem) return problem;
  }
  return null;
}

function formProblem(record) {
  const misshapen = schemaProblem(data.schema, record, "record");
  if (misshapen) return misshapen;
  const result = data.results[record.status] ?? null;
  return record.verifier.result !== result && `the status ${record.status} needs the result ${result}`;
}

