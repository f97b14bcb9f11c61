// The list of episodes. The address holds the state: #episodes?FILTERS, or #episode-ID.
const PAGE = 25;
const SELECTS = [...new Set([...data.plannedFacets, "status", ...data.foundFacets, "has"])];
const dialog = byId("episode");
let filters = new URLSearchParams();
let shown = PAGE;

const episodeLink = (id) => `#episode-${encodeURIComponent(id)}`;
const valuesOf = (episode, key) => (key === "has" ? episode.marks : [episode.facets[key] ?? ""]);

// Values of one facet are alternatives. Every `has` and `text` must hold.
function matches(episode) {
  return [...filters].every(([key, value]) => {
    if (key === "has") return episode.marks.includes(value);
    if (key === "text") return `${episode.id} ${episode.task} ${episode.summary}`.toLowerCase().includes(value.toLowerCase());
    return filters.getAll(key).includes(episode.facets[key] ?? "");
  });
}

function setFilter(key, value) {
  if (value) filters.set(key, value);
  else filters.delete(key);
  history.replaceState(null, "", `#episodes?${filters}`);
  shown = PAGE;
  drawList();
}

function control(key) {
  const values = [...new Set(data.episodes.flatMap((episode) => valuesOf(episode, key)))].sort();
  if (values.length < (key === "has" ? 1 : 2)) return null;
  const options = values.filter(Boolean).map((value) => el("option", { value }, value));
  const select = el("select", { name: key }, el("option", { value: "" }, "any"), options);
  return el("label", {}, key, on(select, "change", (event) => setFilter(key, event.target.value)));
}

function rowView(episode, varying) {
  const where = varying.map((key) => episode.facets[key]).filter(Boolean);
  return el(
    "tr",
    {},
    el("td", {}, el("a", { href: episodeLink(episode.id) }, episode.task || episode.id)),
    el("td", {}, statusBadge(episode.facets.status)),
    el("td", {}, episode.summary),
    el("td", { className: "quiet" }, where.join(" · ")),
  );
}

function activeFilters() {
  const remove = (key) => () => {
    setFilter(key, "");
    byId("filters").querySelector("input").focus();
  };
  return [...new Set(filters.keys())].map((key) => {
    const values = filters.getAll(key).map((value) => value || "none");
    const label = `${key}: ${values.join(key === "has" ? " and " : " or ")} ×`;
    return button(label, remove(key), { className: "chip", title: "Remove this filter" });
  });
}

function drawList() {
  const found = data.episodes.filter(matches);
  const varying = data.plannedFacets.filter((key) => key === "block" || selects.some((each) => each.control.name === key));
  const others = data.total > data.episodes.length ? " Episodes that are not listed may match too." : "";
  byId("matches").textContent = `${number(found.length)} of ${number(data.episodes.length)} listed episodes.${others}`;
  byId("active").replaceChildren(...activeFilters());
  byId("listed").replaceChildren(...found.slice(0, shown).map((episode) => rowView(episode, varying)));
  byId("more").hidden = found.length <= shown;
  for (const input of byId("filters").querySelectorAll("[name]")) input.value = filters.get(input.name) ?? "";
}

function closeEpisode() {
  dialog.close();
  if (location.hash.startsWith("#episode-")) history.replaceState(null, "", `#episodes?${filters}`);
}

function follow() {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  if (name.startsWith("episode-")) {
    dialog.replaceChildren(episodeView(new URLSearchParams(`id=${name.slice(8)}`).get("id"), closeEpisode));
    if (!dialog.open) dialog.showModal();
    dialog.scrollTop = 0;
    return;
  }
  dialog.close();
  // A row that the page had no room for leads to its table.
  const target = byId(name) ?? byId(name.replace(/^row-\d+/, "table"));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (location.hash.startsWith("#episodes?")) {
    [filters, shown] = [new URLSearchParams(query), PAGE];
    drawList();
    byId("filters").focus({ preventScroll: true });
  }
  if (target && !target.matches(":target")) target.scrollIntoView();
}

const selects = SELECTS.map(control).filter(Boolean);
const search = on(el("input", { type: "search", name: "text" }), "input", (event) => setFilter("text", event.target.value));
byId("filters").append(el("label", {}, "search", search), ...selects);
byId("filters").tabIndex = -1;
on(byId("more"), "click", () => {
  const first = shown;
  shown += 4 * PAGE;
  drawList();
  byId("listed").rows[first].querySelector("a").focus();
});
on(dialog, "cancel", closeEpisode);
on(dialog, "click", (event) => event.target === dialog && closeEpisode());
// A link to the address that the page already has fires no hashchange.
on(document, "click", (event) => event.target.closest("a")?.hash === location.hash && follow());
on(window, "hashchange", follow);
drawList();
follow();

