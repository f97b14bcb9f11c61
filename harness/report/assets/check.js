// The box that checks a pasted record, by itself and against the records on this page.
// Each verdict is a tone, a title and the words after it.
async function verdictOn(text) {
  const record = JSON.parse(text);
  const [problem, digest] = [formProblem(record), await digestOf(text)];
  if (problem) return ["failed", "Not a valid record", `Whatever its hash, verify rejects it: ${problem}.`];
  if (digest !== record.integrity.bundle_sha256) {
    return ["failed", "Does not match", `The record hashes to ${digest}, not to what it states.`];
  }
  const namesakes = data.runs
    .map((run) => episodes.get(record.submission_id.split(":")[1] + run.suffix))
    .filter((episode) => episode?.record && JSON.parse(episode.record).submission_id === record.submission_id);
  if (!namesakes.length) {
    const words = "It is not a record that this page lists, and anyone can change a record and hash it again.";
    return ["partial", "Matches its own hash only", words];
  }
  const digests = await Promise.all(namesakes.map((episode) => digestOf(episode.record)));
  const same = namesakes.filter((_, place) => digests[place] === digest);
  const verified = same.find(({ id }) => runOf(id).standing === "verified");
  const { id, task } = verified ?? same[0] ?? namesakes[0];
  const link = el("a", { href: episodeLink(id) }, task);
  if (verified) return ["verified", "Matches", ["The hash is right, and this is the record that this page lists for ", link, "."]];
  return same.length
    ? ["partial", "Listed, but not verified", ["This page lists it for ", link, ", in a run that did not pass verify."]]
    : ["failed", "Differs from this run", ["Its own hash is right, but this page lists another record for ", link, "."]];
}

async function drawCheck() {
  const pasted = byId("pasted").value;
  const unread = (error) => ["failed", "Cannot be checked", `${error.message}. \`studyseal verify FILE\` says more.`];
  const [tone, title, words] = pasted.trim() ? await verdictOn(pasted.replace(/^\ufeff/, "")).catch(unread) : [];
  if (pasted !== byId("pasted").value) return;
  byId("checked").className = tone ? `banner ${tone}` : "";
  byId("checked").replaceChildren(el("strong", {}, title), el("span", {}, words));
}

function checkRecord(text) {
  byId("pasted").value = text;
  location.hash = addressOf("check", currentQuery());
  drawCheck();
}

on(byId("pasted"), "input", drawCheck);

