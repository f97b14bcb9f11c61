// The list of episodes and its filters. It keeps no state: it is drawn from the address's query.
const FIRST_ROWS = 25;
const MORE_ROWS = 100;
const FACETS = [...new Set([...data.plannedFacets, "status", ...data.foundFacets, "has"])];

const valuesOf = (episode, key) => (key === "has" ? episode.marks : [episode.facets[key] ?? ""]);
const facetName = (key) => (key === "text" ? "search" : spacedName(key));
const rowsOf = (query) => Math.max(Number(query.get("rows")) || 0, FIRST_ROWS);

// Values of one facet are alternatives. Every `has` and `text` must hold. `min:NAME` bounds a measure, where there is one.
function matching(query) {
  const tests = [...filtersOf(query)].map(([key, value]) => {
    if (key === "has") return (episode) => episode.marks.includes(value);
    if (key.startsWith("min:")) return (episode) => !(episode.measures[key.slice(4)] < Number(value));
    const [pattern, alternatives] = [patternOf(value), query.getAll(key)];
    return (episode) => (key === "text" ? firstMatch(episode, pattern) : alternatives.includes(episode.facets[key] ?? ""));
  });
  return data.episodes.filter((episode) => tests.every((test) => test(episode)));
}

function setFilter(key, value) {
  const filters = filtersOf(currentQuery());
  // A search is one step back, however many keys were typed.
  const replace = key === "text" && value && filters.has(key);
  if (value) filters.set(key, value);
  else filters.delete(key);
  showList(filters, replace);
}

function facetControl(key) {
  const values = [...new Set(data.episodes.flatMap((episode) => valuesOf(episode, key)))].sort();
  if (values.length < (key === "has" ? 1 : 2)) return null;
  const options = values.filter(Boolean).map((value) => el("option", { value }, value));
  const select = el("select", { name: key }, el("option", { value: "" }, "any"), options);
  return el("label", {}, facetName(key), on(select, "change", (event) => setFilter(key, event.target.value)));
}

function rowView(episode, query) {
  const where = varying.map((key) => episode.facets[key]).filter(Boolean);
  const [because, text] = [meaningOf(episode, "reason"), query.get("text")];
  return el(
    "tr",
    {},
    el("td", {}, el("a", { href: episodeLink(episode.id, query) }, episode.task || episode.id)),
    el("td", {}, statusBadge(episode)),
    el("td", {}, episode.summary, because && el("span", { className: "quiet" }, `: ${because}`), text && matchView(episode, patternOf(text))),
    el("td", { className: "quiet" }, where.join(" · ")),
  );
}

function activeFilters(filters) {
  // The button is about to go, and the keyboard's place would go with it.
  const remover = (remove) => () => {
    remove();
    byId("filters").focus({ preventScroll: true });
  };
  const chips = [...new Set(filters.keys())].map((key) => {
    const values = filters.getAll(key).map((value) => value || "none");
    const label = `${facetName(key)}: ${values.join(key === "has" ? " and " : " or ")} ×`;
    return button(label, remover(() => setFilter(key, "")), { className: "chip", title: "Remove this filter" });
  });
  return chips.length ? [...chips, button("Clear all", remover(() => showList("")), { className: "chip clear" })] : [];
}

// What the count in a link's query counts, if that is not episodes.
const unitOf = (query) => JSON.parse(byId(query.get("from")).closest("table").dataset.units)[query.get("count")];

// The heading of a list that a row led to. It is read from the page, and only if the page has a link to these filters.
function originView(query, found) {
  const [row, column] = [byId(query.get("from")), query.get("count")];
  if (!(row instanceof HTMLTableRowElement)) return [];
  const leadsHere = ({ hash }) => {
    const own = viewAt(hash).query;
    return own.get("count") === column && String(filtersOf(own)) === String(filtersOf(query));
  };
  const link = [...document.querySelectorAll(`a[href$="from=${CSS.escape(row.id)}"]`)].find(
    (each) => each.hash.startsWith("#episodes?") && leadsHere(each),
  );
  if (!link) return [];
  const [table, unit] = [row.closest("table"), unitOf(query)];
  const named = (cell) => `${table.tHead.rows[0].cells[cell.cellIndex].textContent}: ${cell.textContent}`;
  const labels = [...row.cells].filter((cell) => cell.matches(".label") && cell.textContent !== "-").map(named);
  return [
    el("strong", {}, column ? `${spacedName(column)}: ${link.textContent}` : "All episodes"),
    " in ",
    el("a", { href: `#${row.id}` }, `a row of ${table.dataset.name}`),
    el("span", {}, unit && `. That is a count of ${unit}s, and here are their ${counted(found.length, "episode")}.`),
    el("span", { className: "quiet" }, [row.parentElement.querySelector("th")?.textContent, ...labels].filter(Boolean).join(" · ")),
  ];
}

function drawList(query) {
  const [found, rows] = [matching(query), rowsOf(query)];
  const unlisted = data.total > data.episodes.length;
  const limits = [unlisted && "Episodes that are not listed may match too.", ...(query.get("text") ? searchLimits() : [])];
  const all = counted(data.episodes.length, unlisted ? "listed episode" : "episode");
  byId("matches").textContent = [`${number(found.length)} of ${all}.`, ...limits].filter(Boolean).join(" ");
  byId("origin").replaceChildren(...originView(query, found));
  byId("active").replaceChildren(...activeFilters(filtersOf(query)));
  byId("listed").replaceChildren(...found.slice(0, rows).map((episode) => rowView(episode, query)));
  byId("more").hidden = found.length <= rows;
  for (const input of byId("filters").querySelectorAll("[name]")) input.value = query.get(input.name) ?? "";
}

function showMore() {
  const query = currentQuery();
  const first = rowsOf(query);
  query.set("rows", first + MORE_ROWS);
  showList(query, true);
  byId("listed").rows[first].querySelector("a").focus();
}

const controls = FACETS.map(facetControl).filter(Boolean);
// What tells one row of the list from another. A block's name implies its kind.
const varying = data.plannedFacets.filter(
  (key) => key === "block" || (key !== "kind" && controls.some((label) => label.control.name === key)),
);
const searchBox = el("input", { type: "search", name: "text", placeholder: "tasks, prompts, replies and transcripts" });
on(searchBox, "input", (event) => setFilter("text", event.target.value));
byId("filters").append(el("label", { className: "search" }, "search", searchBox), ...controls);
byId("active").after(Object.assign(copyLinkButton(), { className: "chip clear" }));
const oneOfEachStatus = new Map(data.episodes.map((episode) => [episode.facets.status, episode])).values();
byId("statuses").append(...factItems([...oneOfEachStatus].map((each) => [statusBadge(each), meaningOf(each, "status")])));
on(byId("more"), "click", showMore);

