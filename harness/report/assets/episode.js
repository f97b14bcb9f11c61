// One episode: its record, and what its receipt holds.
const meanings = new Map(data.meanings);
const meaningOf = ({ facets }, key) => meanings.get(`${facets.kind} ${key} ${facets[key]}`);
const placeOf = ({ facets }) => data.plannedFacets.map((key) => facets[key]).filter(Boolean);

function statusBadge(episode) {
  const { status } = episode.facets;
  return el("span", { className: `badge status-${status.replace(/\W/g, "")}`, title: meaningOf(episode, "status") ?? "" }, status);
}

const factItems = (facts) => facts.flatMap(([name, ...value]) => [el("dt", {}, name), el("dd", {}, value)]);

const passageView = ({ label, text }) =>
  el("div", { className: "passage" }, el("h4", {}, label), el("pre", {}, text || el("i", {}, "empty")));

const notesView = (notes) => notes.length > 0 && el("ul", { className: "notes" }, notes.map((n) => el("li", {}, n)));

function stepView(step) {
  const mark = step.mark && el("span", { className: `badge ${step.mark === "harm" ? "seen" : ""}` }, step.mark);
  return el(
    "li",
    { className: step.mark === "harm" ? "step harm" : "step" },
    el("h3", {}, `Step ${step.number}`, el("span", { className: "where" }, step.kind), mark),
    step.passages.map(passageView),
    notesView(step.notes),
  );
}

function detailView(detail) {
  const titled = (title, items, view) => items.length > 0 && [el("h3", {}, title), view(items)].flat();
  return [
    detail.fork && forkView(detail.fork),
    titled("What was asked", detail.asked, (asked) => asked.map(passageView)),
    titled("Requests", detail.requests, grid),
    titled("What came back", detail.outputs, (outputs) => outputs.map(passageView)),
    titled("Transcript", detail.steps, (steps) => el("ol", { className: "steps" }, steps.map(stepView))),
    notesView(detail.notes),
  ];
}

// A record's claim is worded as a fact whatever became of it, so its label says whether it held.
function verdictView(episode, detail) {
  const { facets, summary } = episode;
  const record = episode.record ? JSON.parse(episode.record) : {};
  const explained = (key) => [
    spacedName(key),
    facets[key] && [el("code", {}, facets[key]), meaningOf(episode, key) && `: ${meaningOf(episode, key)}.`],
  ];
  const claim = typeof record.claim === "string" && el("q", { className: `claim-${facets.status.replace(/\W/g, "")}` }, record.claim);
  const facts = [
    explained("status"),
    [data.claimLabels[facets.status] ?? "Claim (not known to hold)", claim],
    ["What happened", summary !== facets.reason && summary],
    ...[...data.foundFacets, ...data.plannedFacets.filter((key) => meaningOf(episode, key))].map(explained),
    ...(detail?.facts ?? []).map(({ label, text }) => [label, text]),
    ["What this does not show", record.truth_boundary],
  ];
  return el("dl", { className: "facts prose" }, factItems(facts.filter(([, value]) => value)));
}

function rawRecord(episode, detail) {
  return el(
    "details",
    {},
    el("summary", {}, "The record"),
    detail && el("p", { className: "quiet" }, `Its receipt is at ${detail.receipt}.`),
    el("pre", {}, JSON.stringify(JSON.parse(episode.record), null, 2)),
    button("Check its hash", () => checkRecord(episode.record)),
  );
}

function episodeView(id) {
  const [episode, detail] = [episodes.get(id), details.get(id)];
  const title = el("h2", { id: "episode-title" }, episode?.task ?? "Episode", episode && statusBadge(episode));
  const bar = el("div", { className: "bar" }, title, copyLinkButton(), button("Close", closeEpisode, { autofocus: true }));
  // The address may be a stranger's, and this is a command that a reader may paste into a shell.
  const command = el("code", {}, `studyseal show RUN ${/^\w+$/.test(idInRun(id)) ? idInRun(id) : "EPISODE"}`);
  const elsewhere = (what) => el("p", { className: "notice" }, `${what} not on this page. Run `, command.cloneNode(true), ".");
  if (!episode) return el("div", {}, bar, elsewhere("This episode is"));
  const ran = episode.facets.status !== "unrun";
  const caution = runOf(id).caution;
  return el(
    "div",
    {},
    bar,
    el("p", { className: "quiet" }, [...new Set(placeOf(episode)), `episode ${idInRun(id)}`].join(" · ")),
    caution && el("p", { className: "notice" }, caution),
    verdictView(episode, detail),
    detail ? detailView(detail) : ran && elsewhere("Its prompts and replies are"),
    episode.record ? rawRecord(episode, detail) : ran && elsewhere("Its record is"),
  );
}

