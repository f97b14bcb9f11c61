"""Tells a unit after a value, which an answer may leave out, from words that change the value."""

import re

# Each line lists the names of one unit. Case matters in a symbol: a mm is not a Mm.
_NAMES = """
    mm millimeter millimetre; cm centimeter centimetre; m meter metre; km kilometer kilometre; nm; dm
    in inch inches; ft foot feet; yd yard; mi mile; unit; acre; ha hectare
    mg milligram; g gram; kg kilogram; lb lbs pound; oz ounce; ton; tonne
    ml mL milliliter millilitre; L l liter litre; gal gallon; cc
    ms millisecond; s sec second; min minute; h hr hour; day; week; month; yr year
    mph; kph; rpm; Hz; kHz; N newton; J joule; kJ; W watt; kW; kWh; V volt; Pa; kPa; mol mole; K kelvin; cal; kcal
    ° deg degree; rad radian; C celsius; F fahrenheit; % percent; $ USD dollar; € EUR euro; £ GBP; cent
    people person; children child; men; women; sheep; fish; teeth; dice; mice
"""
_UNITS = {name: line.split()[0] for line in re.split("[;\n]", _NAMES) for name in line.split()}
_POWERS = {"square": "^2", "sq": "^2", "cubic": "^3", "cu": "^3"}
# Any other plural counts things, as in "5 apples". These only look like such a plural.
_CHANGES_THE_VALUE = re.compile(
    r"\w*(?:illions|(?<!mon)ths|ss|us|is)|(?:hundred|thousand|dozen|ten|halve|third|quarter|lakh|crore|perhap|alway)s"
)
_ENDING = re.compile(
    r"(?P<degree>\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree)? ?(?P<percent>%)?"
    r"(?P<words>(?: ?\\text ?\{[^{}]*\}(?:\^\{?-?[23]\}?)?/?)+"
    r"|(?<= )[A-Za-z]{2}[A-Za-z /]*(?:\^\{?[23]\}?)?|(?<=circ )[CF]"
    r"|(?<=[0-9])(?:[cmk]m|[mk]g|m[lL])(?:\^\{?[23]\}?)?)? ?\Z"
)


def is_unit(word: str) -> bool:
    return _known(word) is not None


def _known(word: str) -> str | None:
    spellings = (word, word.lower(), word.lower().removesuffix("s")) if len(word) > 2 else (word,)
    return next((_UNITS[spelling] for spelling in spellings if spelling in _UNITS), None)


def split_unit(text: str) -> tuple[str, str | None]:
    """The value, and its unit under one name for all spellings. A text with no unit comes back whole."""
    if currency := re.fullmatch(r"(-?)([$€£]) ?([^$]+)", text):
        value, unit = split_unit(currency[1] + currency[3])
        return (value, currency[2]) if unit in (None, currency[2]) else (text, None)
    if ordinal := re.fullmatch(r"([0-9]+)\^?\{?(?:\\text\{)?(?:st|nd|rd|th)\}{0,2}", text):
        return ordinal[1], "th"
    ending = _ENDING.search(text, 1)
    # The degrees in sin 30° belong to the angle.
    if ending is None or (ending["degree"] and re.search("sin|cos|tan|cot|sec|csc", text[: ending.start()])):
        return text, None
    names = ["°"] * bool(ending["degree"]) + ["%"] * bool(ending["percent"])
    power = ""
    for word in re.findall(r"\^-?[23]|[^\s.]+?(?=[\s./^]|\Z)", _bare(ending["words"] or "")):
        if word in _POWERS:
            power = _POWERS[word]
        elif word[0] == "^" or word in ("/", "per"):
            names.append("/" if word == "per" else word)
        elif name := _known(word) or _counted(word):
            names.append(name + power)
        else:
            return text, None
    value = text[: ending.start()].strip()
    return (value, "".join(names)) if names and value else (text, None)


def _bare(words: str) -> str:
    return re.sub(r"[{}]", "", words.replace(r"\text", " ")).replace("/", " / ")


def _counted(word: str) -> str | None:
    is_plural = re.fullmatch("[a-z]{3,}s", word) and not _CHANGES_THE_VALUE.fullmatch(word)
    return word if is_plural else None
