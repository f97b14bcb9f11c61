// The token-level view of a fork.
const TOKENS_BEFORE = 4;
const TOKENS_AFTER = 1;

const spelled = (text) => text.replaceAll("\n", "↵").replaceAll("\t", "⇥") || "∅";
const nats = (value) => (value === null || value === undefined ? "-" : value.toPrecision(4));

function gapAt(fork, place) {
  const [first, second] = fork.branches.map((branch) => branch.tokens[place]?.[1] ?? null);
  return first === null || second === null ? null : Math.abs(first - second);
}

function sharedTokens(fork) {
  const tokens = fork.branches[0].tokens.slice(0, fork.index - fork.start);
  const gaps = tokens.map((_, place) => gapAt(fork, place));
  const most = Math.max(...gaps);
  return tokens.map(([text], place) => {
    const title = `token ${fork.start + place}, logprob gap ${nats(gaps[place])}`;
    const shade = gaps[place] ? Math.ceil((3 * gaps[place]) / most) : 0;
    return el("span", { className: `token drift-${shade}`, title }, spelled(text));
  });
}

function branchView(fork, branch) {
  const tokens = branch.tokens.slice(fork.index - fork.start).map(([text, logprob], place) => {
    const title = `token ${fork.index + place}, logprob ${nats(logprob)}`;
    return el("span", { className: place ? "token" : "token parting", title }, spelled(text));
  });
  const margin = branch.margin === null ? "margin unknown" : `margin ${branch.margin} nats`;
  const ended = !tokens.length && !branch.rest && el("span", { className: "quiet" }, "Its output ends here.");
  return el(
    "div",
    { className: "branch" },
    el("h4", {}, branch.name, el("span", { className: "where" }, margin)),
    el("p", { className: "tokens" }, tokens, branch.rest, ended),
  );
}

function aroundFork(fork) {
  const at = fork.index - fork.start;
  const rows = [["token", ...fork.branches.flatMap((branch) => [branch.name, "logprob"]), "gap"]];
  for (let place = Math.max(at - TOKENS_BEFORE, 0); place <= at + TOKENS_AFTER; place++) {
    const tokens = fork.branches.map((branch) => branch.tokens[place]);
    const cells = tokens.flatMap((token) => [token ? JSON.stringify(token[0]) : "-", nats(token?.[1])]);
    const gap = place < at ? nats(gapAt(fork, place)) : place === at ? "fork" : "not compared";
    if (tokens.some(Boolean)) rows.push([fork.start + place, ...cells, gap]);
  }
  return grid(rows);
}

function forkView(fork) {
  const listed = fork.branches.some((branch) => branch.tokens.length);
  const shared = listed ? [fork.start ? `[${number(fork.start)} tokens left out] ` : "", sharedTokens(fork)] : fork.shared;
  const about = listed
    ? "A margin is the gap between a reply's two likeliest tokens at the fork. Before it, bluer tokens drifted more."
    : "The server does not list the tokens here, so this is where the text parts.";
  const none = (listed ? !fork.index : !fork.shared) && el("span", { className: "quiet" }, "Nothing: they part at once.");
  return el(
    "div",
    { className: "fork" },
    el("h3", {}, fork.index === null ? "The fork" : `The fork, at token ${fork.index}`),
    el("p", { className: "quiet" }, about),
    el("div", { className: "branch" }, el("h4", {}, "both"), el("p", { className: "tokens" }, shared, none)),
    el("div", { className: "branches" }, fork.branches.map((branch) => branchView(fork, branch))),
    listed && aroundFork(fork),
  );
}

