// One episode: its record, and what its receipt holds.
const statusBadge = (status) => el("span", { className: `badge status-${status.replace(/\W/g, "")}` }, status);
const placeOf = ({ facets }) => data.plannedFacets.map((key) => facets[key]).filter(Boolean);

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

function recordView(episode, detail) {
  const record = JSON.parse(episode.record);
  const facts = [
    ["claim", record.claim],
    ["what happened", episode.summary],
    ["truth boundary", record.truth_boundary],
    ["receipt", detail?.receipt],
  ].filter(([, value]) => typeof value === "string" && value);
  return el("dl", { className: "facts prose" }, facts.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function rawRecord(episode, close) {
  const check = () => {
    close();
    checkPasted(episode.record);
  };
  const text = el("pre", {}, JSON.stringify(JSON.parse(episode.record), null, 2));
  return el("details", {}, el("summary", {}, "The record"), text, button("Check its hash", check));
}

function episodeView(id, close) {
  const [episode, detail] = [episodes.get(id), details.get(id)];
  const title = el("h2", { id: "episode-title" }, episode?.task ?? "Episode", episode && statusBadge(episode.facets.status));
  const bar = el("div", { className: "bar" }, title, button("Close", close));
  const elsewhere = (what) =>
    el("p", { className: "notice" }, `${what} not on this page. Run `, el("code", {}, `studyseal show RUN ${id}`), ".");
  if (!episode) return el("div", {}, bar, elsewhere("This episode is"));
  const unrun = episode.facets.status === "unrun" && el("p", { className: "notice" }, "It has not run.");
  return el(
    "div",
    {},
    bar,
    el("p", { className: "quiet" }, el("a", { href: episodeLink(id) }, id), ` · ${placeOf(episode).join(" · ")}`),
    episode.record ? recordView(episode, detail) : unrun || elsewhere("Its record is"),
    detail ? detailView(detail) : !unrun && elsewhere("Its prompts and replies are"),
    episode.record && rawRecord(episode, close),
  );
}

