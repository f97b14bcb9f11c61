"""How far the run can be trusted, said at the top of the page, above each kind of result and on each exported chart."""

from studyseal.analysis.report.content import Check, Report, Verified
from studyseal.analysis.report.markup import Html, clipped, joined, tag

CAUTIONS = {
    "failed": "Not verified: the evidence fails a check, so nothing here can be relied on.",
    "unchecked": "Not verified: a check could not be made, so this rests on records that were not derived again.",
    "partial": "Partial: the run is not sealed or verified, and these numbers may change.",
}
OUTDATED = "Outdated: a newer verifier has replaced the one that gave these numbers."
BANNERS = {
    "verified": (
        "Verified",
        "When this page was written, every record was derived again from its receipts, and every table too.",
    ),
    "unchecked": ("Not verified", "A check could not be made."),
    "partial": ("Partial", "The run is not sealed, so nothing is verified. The command that started it resumes it."),
    "failed": ("Not verified", "The evidence fails a check, so this page draws no findings from it."),
}


def caution(report: Report) -> str:
    pilot = "Pilot: only a draw of the study was run." if report.study and report.study.pilot else ""
    outdated = OUTDATED if report.verified.outdated else ""
    return " ".join(filter(None, (CAUTIONS.get(report.verified.standing), outdated, pilot)))


def banners(report: Report) -> Html:
    verified = report.verified
    title, words = BANNERS[verified.standing]
    problem = clipped(verified.problem or "") if verified.standing in ("failed", "unchecked") else None
    more = tag("a", "See the checks", href="#verification")
    parts = [tag("p", tag("strong", title), joined([words, problem, more], " "), class_=f"banner {verified.standing}")]
    if verified.outdated:
        parts.append(tag("p", tag("strong", "Outdated"), clipped(verified.outdated, 500), class_="banner partial"))
    if report.study and report.study.pilot:
        words = f"A seeded draw of up to {report.study.pilot:,} prompts or instances from each block, not the study."
        parts.append(tag("p", tag("strong", "Pilot"), words, class_="banner partial"))
    return joined(parts)


def verification_section(verified: Verified) -> Html:
    limits = tag("ul", *(tag("li", limit) for limit in verified.cannot_show))
    again = joined(
        [
            "Anyone can edit a page, and a run can change after its page is written. To be sure, run ",
            tag("code", "studyseal verify RUN"),
            " on the run folder yourself, and compare the seal's digest.",
        ]
    )
    return joined(
        [
            tag("table", tag("tbody", *map(_check, verified.checks)), class_="checks"),
            joined([tag("p", "Verification cannot show:"), limits]) if verified.cannot_show else None,
            tag("p", again),
        ]
    )


def _check(check: Check) -> Html:
    details = (tag("div", clipped(detail, 500)) for detail in check.details)
    outcome = tag("span", check.outcome, class_=f"badge {check.outcome.replace(' ', '-')}")
    return tag("tr", tag("th", check.name, scope="row"), tag("td", outcome), tag("td", *details))
