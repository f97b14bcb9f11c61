// Finds text in an episode: in its line of the list, and in the prompts, replies and transcript that the page holds.
const AROUND_MATCH = 50;
const searched = new Map();

const spaced = (text) => text.replace(/\s+/g, " ").trim();
const patternOf = (text) => new RegExp(spaced(text).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");

function passagesOf({ asked, outputs, steps, notes }) {
  const noted = (texts) => texts.map((text) => ({ label: "note", text }));
  const ofStep = (step) => [...step.passages, ...noted(step.notes)].map((each) => ({ ...each, step: step.number }));
  return [...asked, ...outputs, ...steps.flatMap(ofStep), ...noted(notes)];
}

// The first has no label: it is what the list shows anyway.
function textsOf(episode) {
  if (!searched.has(episode.id)) {
    const detail = details.get(episode.id);
    const texts = [{ text: `${episode.id} ${episode.task} ${episode.summary}` }, ...(detail ? passagesOf(detail) : [])];
    searched.set(episode.id, texts.map((each) => ({ ...each, text: spaced(each.text) })));
  }
  return searched.get(episode.id);
}

const firstMatch = (episode, pattern) => textsOf(episode).find(({ text }) => pattern.test(text));

function matchView(episode, pattern) {
  const { label, step, text } = firstMatch(episode, pattern);
  if (!label) return null;
  const { 0: found, index } = pattern.exec(text);
  const [before, after] = [Array.from(text.slice(0, index)), Array.from(text.slice(index + found.length))];
  return el(
    "div",
    { className: "quiet" },
    `${step ? `step ${step}, ` : ""}${label}: ${before.length > AROUND_MATCH ? "…" : ""}`,
    before.slice(-AROUND_MATCH).join(""),
    el("mark", {}, found),
    after.slice(0, AROUND_MATCH).join(""),
    after.length > AROUND_MATCH && "…",
  );
}

// What a search could not look at, in sentences.
function searchLimits() {
  const bare = data.episodes.filter(({ id, facets }) => facets.status !== "unrun" && !details.has(id)).length;
  const isCut = (episode) => textsOf(episode).some(({ text }) => /more characters left out\]$|^Only .* shown\.$/.test(text));
  const cut = data.episodes.filter(isCut).length;
  return [
    bare > 0 && `The page does not hold the prompts and replies of ${counted(bare, "listed episode")}, so those were not searched.`,
    cut > 0 && `In ${counted(cut, "episode")}, the page holds only part of a long text or transcript.`,
  ].filter(Boolean);
}

