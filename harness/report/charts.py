"""Draws the kinds' Vega-Lite charts as SVG, for the page and for files of their own."""

import atexit
import json
import subprocess
import sys
import textwrap
import threading
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any
from xml.etree import ElementTree

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Header
from studyseal.harness.plugins.findings import COLOURS, Chart
from studyseal.harness.plugins.registry import kinds_of
from studyseal.harness.report import visible

CAPTION_CHARACTERS = 80
SVG, HREF = "http://www.w3.org/2000/svg", "{http://www.w3.org/1999/xlink}href"
STOPPED = "vl-convert stopped. One cause is a limit on address space, which `ulimit -v` shows."
# On the page, `currentColor` follows the light or dark theme. In a file it is this.
INK = "#1b2028"
_TEXT = {"labelColor": "currentColor", "labelFontSize": 12, "titleColor": "currentColor", "titleFontSize": 12}
_LIGHT_AXIS = {"domain": False, "ticks": False, "gridColor": "currentColor", "gridOpacity": 0.12, "labelOpacity": 0.75}
_LEGEND_BELOW = {"orient": "bottom", "direction": "vertical", "title": None, "offset": 10, "rowPadding": 4}
THEME = {
    # vl-convert measures text in Liberation Sans, and these all have its widths.
    "font": "Helvetica, Arial, Liberation Sans, sans-serif",
    "background": None,
    "lineBreak": "\n",
    "view": {"continuousWidth": 384, "continuousHeight": 220, "stroke": None},
    "axis": _TEXT | _LIGHT_AXIS | {"labelPadding": 6, "labelFlush": False, "titleFontWeight": "normal"},
    "legend": _TEXT | _LEGEND_BELOW | {"labelLimit": 0, "labelExpr": r"split(datum.label, '\n')", "symbolOpacity": 1},
    "header": _TEXT,
    "title": {"color": "currentColor", "subtitleColor": "currentColor", "anchor": "start", "fontSize": 15},
    "mark": {"color": COLOURS[0]},
    "point": {"size": 64, "strokeWidth": 1.5, "opacity": 1},
    "text": {"color": "currentColor", "fontSize": 12, "lineHeight": 15},
    "range": {"category": COLOURS},
}
# Answers each line that holds a specification with one that holds its SVG or its error. It may fetch no data.
# It first draws a small chart, since the first takes several times as long as any later one.
_PROGRAM = """
import json, sys, vl_convert
vl_convert.vegalite_to_svg({"data": {"values": [{"x": 1}]}, "mark": "point", "encoding": {"x": {"field": "x"}}})
for line in sys.stdin:
    try:
        answer = {"svg": vl_convert.vegalite_to_svg(json.loads(line), allowed_base_urls=[])}
    except ValueError as error:
        answer = {"error": " ".join(str(error).splitlines()[:2])}
    print(json.dumps(answer), flush=True)
"""


class ChartError(InputError):
    """A chart's specification is wrong, or vl-convert cannot run here."""


class Renderer:
    """vl-convert in a child process, which is started when it is first needed and ends with this one.

    In this process it would hold Python's lock while it starts, and so delay the requests that a study times. Its
    JavaScript engine also aborts where address space is limited, as `ulimit -v` does on some clusters.
    """

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._child is None or self._child.poll() is not None:
                # -P keeps the current folder, which may be a stranger's, off the import path.
                command, pipe = [sys.executable, "-P", "-c", _PROGRAM], subprocess.PIPE
                self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            return self._child

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()
            child.communicate()

    def svg(self, spec: Json) -> str:
        """Draw a Vega-Lite specification. Raises ChartError if that fails."""
        with self._lock:
            try:
                child = self.start()
                assert child.stdin
                assert child.stdout
                child.stdin.write(json.dumps(spec).encode() + b"\n")
                child.stdin.flush()
                answer = json.loads(child.stdout.readline())
            except BaseException as error:
                # Also after Ctrl-C, or the next chart would get this one's answer.
                self.stop()
                if isinstance(error, OSError | ValueError):
                    raise ChartError(STOPPED) from error
                raise
        if "error" in answer:
            raise ChartError(answer["error"])
        return str(answer["svg"])


RENDERER = Renderer()


def warm_up(header: Header) -> None:
    """Start the renderer if this plan's report will have charts, so that it is ready when the run ends."""
    if any(kind.reporter.draws_charts for kind in kinds_of(header).values()):
        with suppress(OSError):
            RENDERER.start()


def page_svg(chart: Chart) -> str:
    """The chart as an element for the page. Raises ChartError if it cannot be drawn."""
    root = _drawn(chart, {})
    root.attrib |= {"role": "group", "aria-label": visible(chart.title)}
    return ElementTree.tostring(root, "unicode")


def file_svg(chart: Chart, caution: str, source: str) -> str:
    """The chart as a document on white. Under its title stand the caution, its caption, and where it comes from."""
    lines = [line for text in (caution, chart.caption, source) for line in textwrap.wrap(text, CAPTION_CHARACTERS)]
    title = {"text": chart.title, "subtitle": lines, "subtitleFontSize": 11, "subtitlePadding": 6, "offset": 14}
    root = _drawn(chart, {"title": title, "background": "white", "padding": 14})
    root.attrib |= {"xmlns": SVG, "color": INK}
    return ElementTree.tostring(root, "unicode")


def _drawn(chart: Chart, frame: Json) -> ElementTree.Element:
    spec = {"config": THEME} | chart.spec | frame
    try:
        root = ElementTree.fromstring(RENDERER.svg(_plain(spec)))
    except ChartError as error:
        raise ChartError(f'The chart "{chart.title}" could not be drawn: {error}') from None
    _tidy(root)
    return root


def _plain(value: Any) -> Any:
    """The value with only JSON's types, and with escapes for the hidden characters in its texts."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal):
        return float(value)
    return value if isinstance(value, int | float | None) else visible(str(value))


def _tidy(element: ElementTree.Element) -> None:
    """Remove what draws nothing and what could reach outside the page, and turn descriptions into hover texts."""
    element.tag = element.tag.removeprefix(f"{{{SVG}}}")
    element[:] = [child for child in element if child.tag != f"{{{SVG}}}image" and not _is_blank(child)]
    for child in element:
        _tidy(child)
    # The page's security policy allows no inline style.
    for name in ("class", "style"):
        element.attrib.pop(name, None)
    # vl-convert puts an address of its own before every link, so only the part within the page is kept.
    if fragment := element.attrib.pop(HREF, "").partition("#")[2]:
        # The tables lead to the same places, so the keyboard need not stop at every point.
        element.attrib |= {"href": f"#{fragment}", "tabindex": "-1"}
        for mark in list(element):
            about = mark.attrib.pop("aria-label", None)
            mark.attrib = {key: value for key, value in mark.items() if key not in ("role", "aria-roledescription")}
            ElementTree.SubElement(element, "title").text = about


def _is_blank(element: ElementTree.Element) -> bool:
    """Vega gives every group a background and a foreground, whether or not they are painted."""
    return element.get("class") in ("background", "foreground") and not {"fill", "stroke"} & element.attrib.keys()
