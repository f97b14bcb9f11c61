// The view, as the page's address holds it: #PLACE?QUERY. The place is `episode-ID` or the id of an element.
// The query has the list's filters, and these three: how many rows it shows, and the row and count that led to it.
const NOT_FILTERS = ["rows", "from", "count"];

function viewAt(hash) {
  const [, place, query] = hash.match(/^#?([^?]*)\??(.*)$/s);
  const episode = place.startsWith("episode-") ? new URLSearchParams(`id=${place.slice(8)}`).get("id") : null;
  return { place, episode, query: new URLSearchParams(query) };
}

const currentQuery = () => viewAt(location.hash).query;
const filtersOf = (query) => new URLSearchParams([...query].filter(([key]) => !NOT_FILTERS.includes(key)));
const addressOf = (place, query) => `#${place}${String(query) && `?${query}`}`;
const episodeLink = (id, query = "") => addressOf(`episode-${encodeURIComponent(id)}`, query);

function copyLinkButton() {
  const copy = button("Copy link", async () => {
    try {
      await navigator.clipboard.writeText(location.href);
      copy.textContent = "Copied";
    } catch {
      // Browsers refuse on a page from plain http, and in some frames.
      copy.textContent = "Copy it from the address bar";
    }
    setTimeout(() => (copy.textContent = "Copy link"), 3000);
  }, { ariaLive: "polite" });
  return copy;
}

