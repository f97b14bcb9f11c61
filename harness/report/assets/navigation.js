// Keeps the page in step with its address, so that links, Back, Forward and a reload all show the same view.
// An entry of the browser's history gets a state once it has been shown. From then on the browser restores its scroll.
const dialog = byId("episode");
let drawnQuery = null;

function draw() {
  const { episode, query } = viewAt(location.hash);
  // A list that has not changed is left alone, so that closing an episode returns the keyboard to its link.
  if (drawnQuery !== String(query)) drawList(query);
  drawnQuery = String(query);
  if (episode === null) return dialog.close();
  dialog.replaceChildren(episodeView(episode));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function showList(query, replace = false) {
  history[replace ? "replaceState" : "pushState"]({}, "", addressOf("episodes", query));
  draw();
}

function closeEpisode() {
  if (history.state?.overPage) history.back();
  else showList(currentQuery());
}

// A row is shown with its table's title and headings, and with the heading of its group held below those.
function revealRow(row) {
  const [box, head] = [row.closest(".scroll"), row.closest("table").tHead];
  box.style.setProperty("--head", `${head.offsetHeight}px`);
  box.scrollTop = row.offsetTop - box.clientHeight / 2;
  row.closest("article").scrollIntoView();
  row.scrollIntoView({ block: "nearest" });
}

function reveal(place) {
  // A row that the page had no room for leads to its table.
  const target = byId(place) ?? byId(place.replace(/^row-\d+(.*?)(~\d+)?$/, "table$1"));
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (target instanceof HTMLTableRowElement) revealRow(target);
  else target?.scrollIntoView();
  if (place === "episodes") byId("filters").focus({ preventScroll: true });
}

// `before` is the view that the reader came from, if that was on this page.
function arrive(before) {
  if (history.state) return;
  const { place, episode } = viewAt(location.hash);
  history.replaceState({ overPage: before?.episode === null }, "");
  reveal(episode !== null && !before ? "episodes" : place);
}

// Escape closes the dialog without asking the page.
on(dialog, "close", () => !dialog.open && viewAt(location.hash).episode !== null && closeEpisode());
on(dialog, "click", (event) => event.target === dialog && closeEpisode());
// A link to the address that the page already has fires no hashchange.
on(document, "click", (event) => {
  if (event.target.closest("a")?.getAttribute("href") !== location.hash) return;
  event.preventDefault();
  reveal(viewAt(location.hash).place);
});
// popstate comes before the browser scrolls, and hashchange after.
on(window, "popstate", draw);
on(window, "hashchange", (event) => arrive(viewAt(new URL(event.oldURL).hash)));
draw();
arrive(null);
