"""Reads maths as people and models write it: LaTeX boxes and typography, units, and numbers in prose."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal, localcontext
from fractions import Fraction


class NotComparable(Exception):
    """An answer cannot be read as maths, or could mean two things of which only one is right."""

    reason = "not_comparable"


class Oversized(NotComparable):
    """An answer is past a limit on size, so working it out could take any amount of time."""

    reason = "oversized_answer"


# LaTeX: boxes, and differences of typography that change no value.
BOX = re.compile(r"\\(?:boxed|fbox)\s*+\{")
_BRACE = re.compile(r"\\.|[{}]")
_SIGNS = str.maketrans(
    {
        **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{NON-BREAKING HYPHEN}", "-"),
        **dict.fromkeys("\N{NO-BREAK SPACE}\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}\t", " "),
        "\N{MULTIPLICATION SIGN}": r"\times ",
        "\N{FRACTION SLASH}": "/",
        "·": r"\cdot ",
        "÷": r"\div ",
        "±": r"\pm ",
        "π": r"\pi ",
        "∞": r"\infty ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "\N{UNION}": r"\cup ",
        "°": r"^\circ ",
    }
)
_REWRITES = tuple(
    (re.compile(written), plain)
    for written, plain in (
        (r"(?<=[0-9])(?:\{,\}|,\\! ?)(?=[0-9])", ","),
        (r"(?<=[0-9])['\u2019](?=[0-9]{3}(?![0-9]))", ","),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![A-Za-z])|\\!", ""),
        (r"(\\\\)|\\[,;: ]|\\q?quad\b|~", r"\1 "),
        (r"\\([$%])", r"\1"),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\(?:text(?:bf|it|rm|normal|sf|tt)|math(?:rm|bf|it|sf)|mbox|operatorname)(?![A-Za-z])", r"\\text"),
        (r"\\(le|ge|ne)q(?:slant)?(?![A-Za-z])", r"\\\1"),
        (r"√ ?([0-9]++(?:\.[0-9]++)?|[A-Za-z])", r"\\sqrt{\1}"),
        (r"√", "sqrt"),
        (r"\\frac ?([0-9A-Za-z]|\\pi(?![A-Za-z]))", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]{0,40}\}) ?([0-9A-Za-z]|\\pi(?![A-Za-z]))", r"\1{\2}"),
        (r" {2,}", " "),
    )
)
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
# 1 000 000, as SI and much of Europe write it.
_SPACED_THOUSANDS = re.compile(r"(?<![0-9.,])(?<![0-9] )[1-9][0-9]{0,2}(?: [0-9]{3})++(?![0-9/])")


def tidied(text: str) -> str:
    """The text with one spelling for signs, fractions, spaces and fonts that can be written in several ways."""
    text = _RAISED.sub(lambda raised: "^{" + unicodedata.normalize("NFKC", raised[0]) + "}", text)
    text = _VULGAR_FRACTION.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text).translate(_SIGNS)
    for written, plain in _REWRITES:
        text = written.sub(plain, text)
    return _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ","), text)


def boxes(text: str) -> list[tuple[int, str]]:
    """Where each innermost closed box ends, and its content."""
    openings = list(BOX.finditer(text))
    limits = [opening.start() for opening in openings[1:]] + [len(text)]
    ends = ((box.end(), _closing(text, box.end(), limit)) for box, limit in zip(openings, limits, strict=False))
    return [(end + 1, text[start:end]) for start, end in ends if end is not None]


def last_box(text: str, *, fbox: bool) -> str | None:
    """The content of the last box to be opened, if it is closed."""
    starts = [opening.end() for opening in BOX.finditer(text) if fbox or opening[0].startswith(r"\boxed")]
    end = _closing(text, starts[-1], len(text)) if starts else None
    return None if end is None else text[starts[-1] : end]


def _closing(text: str, start: int, limit: int) -> int | None:
    """Where the brace that was opened just before `start` closes, if that is before `limit`."""
    depth = 1
    for brace in _BRACE.finditer(text, start, limit):
        if (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)) == 0:
            return brace.start()
    return None


# Units, which an answer may leave out, as against words that change its value.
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
    return _unit_name(word) is not None


def _unit_name(word: str) -> str | None:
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
    names = [sign for sign, group in (("°", "degree"), ("%", "percent")) if ending[group]]
    power = ""
    for word in re.findall(r"\^-?[23]|[^\s.]+?(?=[\s./^]|\Z)", _plain_words(ending["words"] or "")):
        if word in _POWERS:
            power = _POWERS[word]
        elif word[0] == "^" or word in ("/", "per"):
            names.append("/" if word == "per" else word)
        elif name := _unit_name(word) or _counted_noun(word):
            names.append(name + power)
        else:
            return text, None
    value = text[: ending.start()].strip()
    return (value, "".join(names)) if names and value else (text, None)


def _plain_words(words: str) -> str:
    return re.sub(r"[{}]", "", words.replace(r"\text", " ")).replace("/", " / ")


def _counted_noun(word: str) -> str | None:
    is_plural = re.fullmatch("[a-z]{3,}s", word) and not _CHANGES_THE_VALUE.fullmatch(word)
    return word if is_plural else None


# Numbers, and which of a reply's numbers is its answer.
LONGEST_NUMBER = 300
# How many characters on each side of a number are read to see whether it is a piece of something larger.
CONTEXT = 40
SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALES |= {"lakh": 10**5, "crore": 10**7, "万": 10**4, "亿": 10**8}

_DIGIT = re.compile("[0-9]")
_EXPONENT = r"\^(?:\{\ ?[+-]?[0-9]++\ ?\}|\([+-]?[0-9]++\)|[+-]?[0-9]++)"
_DECIMAL = (
    r"(?:[0-9]{1,3}(?:,[0-9]{3})++(?![0-9])|[0-9]{1,2}(?:,[0-9]{2}){1,8},[0-9]{3}(?![0-9])|[0-9]++)(?:\.[0-9]++)?"
    r"|(?<![A-Za-z0-9.])\.[0-9]++"
)
# A minus after a digit or a Latin letter is a dash, as in 3-5.
_NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![A-Za-z0-9)}}])-[$€£¥]?|(?i:\bnegative\ ))?
    (?:
        (?:(?P<whole>[0-9]++)(?:\ |\ and\ |(?=\\)))?
        (?:(?P<top>[0-9]++)\ ?/\ ?(?P<bottom>[0-9]++)(?![.,][0-9])
          |\\frac\{{\ ?(?P<upper>-?[0-9]++)\ ?\}}\ ?\{{\ ?(?P<lower>[0-9]++)\ ?\}})
      | (?P<decimal>{_DECIMAL})
        (?:[eE](?P<tens>[+-]?[0-9]++)(?![A-Za-z])
          |\ ?(?:\\times|\\cdot|[x*])\ ?10(?P<times_ten>{_EXPONENT})
          |(?P<power>{_EXPONENT}))?
    )
    (?:[ $]{{0,2}}(?:\\text\{{\ ?)?(?P<scale>(?ai:{"|".join(SCALES)}))(?![A-Za-z]))?
    """,
    re.VERBOSE,
)
_OPERATOR = r"(?:[+/^]|(?<!\*)\*(?!\*)|\\(?:times|cdot|div|pm))"
_PIECE_BEFORE = re.compile(
    rf"""(?:
        (?:[0-9)}}%]|\\pi|(?<![A-Za-z])[a-z])\ ?(?:{_OPERATOR}|\ -\ )\ ?[($]?  # 2 + 3
      | (?:\bminus|\bpower\ of|[0-9]\ (?:plus|times|(?:divided|multiplied)\ by))\ \$?  # the same in words
      | (?:[=({{]|\bis|\A|\ \$)\ ?-\ | [0-9]'\ ?  # a minus or a dash, and the inches of 5'11
      | \bnot\ [*$]{{0,3}}  # a number that is ruled out
      | [0-9]\ x\ | \\pm\ ? | [0-9][.:] | [0-9]-[0-9]+- | \([0-9., -]+,\ ?  # 2:15, 1.2.3, a date, a point
      | (?<![0-9,])[0-9]+, | \}}\ ?\{{ | [\^_][{{(]?[+-]? | (?<![A-Za-z])[a-z]-  # 3,5, a denominator, an exponent
      | (?:\\(?:sqrt|frac|binom|overline|bar|dot|log|ln|sin|cos|tan)|sqrt|log|ln|sin|cos|tan)(?:\[.\])?\ ?[{{(\[]?
    )\Z""",
    re.VERBOSE,
)
_PIECE_AFTER = re.compile(
    rf"""
        \ ?(?:{_OPERATOR}|\ -\ )\ ?(?:[0-9(]|\\(?!text|circ)|(?!a\ [a-z])[a-z](?![A-Za-z])(?<![smhdl]))
      | \ ?\\(?:sqrt|pi|frac|binom|overline|bar|dot|log|ln|sin|cos|tan)
      | \ ?(?:pi|sqrt|squared|cubed|dozen|{"|".join(SCALES)})\b
      | (?:(?<=\.[0-9]{{3}})|(?<=\.[0-9]{{4}}))(?:\.\.\.|…|\\[lc]?dots)
      | \.\\(?:overline|bar|dot) | [.:][0-9] | _[{{0-9] | \^(?!\{{?\\circ) | \((?:[0-9]|[a-z]\W)
      | [A-Za-z]\^(?<![ms]\^) | (?:[abeiknprtuwxyzBM]|bn)(?![A-Za-z])
      | \ (?:halves|thirds?|quarters\ of|(?:four|fif|ten)ths)\b
    """,
    re.VERBOSE,
)
# The 2 of cm^2, CO2, x_2 and L/2km belongs to a unit or a name, so the answer is an earlier number.
_RAISED_UNIT = re.compile(r"(?<![A-Za-z\\])([A-Za-z]+)\.? ?\}?\$?\^[{(]?\Z")
_IN_NAME = re.compile(r"(?:(?<![A-Za-z\\])(?:[A-Z][A-Za-z]*|[A-Z]{2,}-|[a-z]{1,2})|[A-Za-z]_\{?)\Z")
_CURRENCY = re.compile(r"(?:USD|EUR|GBP|INR|RMB|CNY|JPY|Rs|RM|R)\Z")
_PER_UNIT = re.compile(r"[0-9] ?[A-Za-z]+/\Z")
# Between a mark and its number there may be only spaces, emphasis, the start of maths, and a name such as `x =`.
_LEAD = re.compile(
    r"(?:[\s:*_$€£¥`\"{]|\\[(\[]|\\text\{|\b(?:is|about|approximately|exactly)\b|\b[A-Za-z] ?=){0,16}+", re.IGNORECASE
)
_MARK = re.compile(
    r"(?P<hashes>(?<!#)####(?!#))|(?P<tag><answer>)|(?P<final>\bfinal answer\b(?=[* ]{0,4}(?:is\b|:|\n))|最终答案)"
    r"|(?P<stated>(?<!if the )(?<!whether the )\banswer is\b|答案[是为])|(?P<label>\banswer\*{0,2}:|答案:)",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r".{0,400}?(?=[.!?](?:[\s*]|\Z)|。|</answer>|$)", re.MULTILINE)
# The brackets of "18 dollars (over 7 days)" hold an aside. Those of "18 (or 19)" and "5 (sqrt 2)" do not.
_HEDGE = "(?:or|maybe|actually)"
_ASIDE = re.compile(rf" \((?!{_HEDGE} |\\?sqrt)(?=[^()]*[A-Za-z]{{3}})[^()]*\)")
_ONLY_A_UNIT = re.compile(r"[\W_]*+(?:[a-z]++[\W_]*+){0,2}")
_HEADING = re.compile(r"[0-9.]{1,8}[.)][ *]{1,4}\w")
_FIRST_STEP = re.compile(r"1[.)][ *]{1,4}\w")
_NEXT_QUESTION = re.compile(r"\n[#*\[ ]{0,8}(?:Question|Problem|Q|Human|User)[ 0-9*]{0,6}[:\]]|\. Q(?:uestion)?:")
_RETRACTION = re.compile(r"\b(?:wait|actually|correction|mistake|wrong|incorrect|oops|should be)\b", re.IGNORECASE)
_WORKING = re.compile(r"(?:%| percent)? (?:times|plus|minus|divided|multiplied|(?:more|less) than|of \$?[0-9])")
# As in "5 or 6", "2 cats and 3 dogs", "2, 3" and "3 hours 20 minutes". No one of those numbers is the answer.
_SECOND_NUMBER = re.compile(
    r"[ *$%]{0,4}(?:(?: [a-z]+)?(?:,? or| and)|,? to|,|'| ?(?:h|hrs?|hours?|minutes?|years?|ft|feet|foot|lbs?|pounds?))"
    r" ?[*$]{0,4}-?[0-9]"
    rf"|[ *$%]{{0,4}}\((?:{_HEDGE} -?[0-9]+\)|\\?sqrt)"
)


def spelt(value: Fraction) -> str:
    """One spelling for each value: a decimal if that is exact, and otherwise a fraction."""
    with localcontext(prec=2 * LONGEST_NUMBER):
        decimal = Decimal(value.numerator) / value.denominator
    return f"{decimal:f}" if Fraction(decimal) == value else str(value)


def plain_value(text: str) -> Fraction | None:
    """The value of a text that is one number and nothing else."""
    number = _NUMBER.fullmatch(text)
    return _value(number) if number else None


def final_number(text: str) -> Fraction | None:
    """The number that is marked as the answer, or else the last one. None if that is a piece of something else."""
    text = tidied(re.sub(r"(?<=[0-9])\*\*(?=-?[0-9])", "^", _ascii_digits(text)))
    marked: tuple[int, Fraction | None] | None = None
    for end, value in _marked_answers(text):
        # A base model goes on to invent the next question, and answers that too.
        if marked and (question := _NEXT_QUESTION.search(text, marked[0], end)):
            text = text[: question.start()]
            break
        marked = end, value
    if marked is None:
        return _last_number(text)
    later = _NEXT_QUESTION.split(text[marked[0] :], maxsplit=1)[0]
    retracted = _RETRACTION.search(later) and _last_number(later) not in (None, marked[1])
    return None if retracted else marked[1]


def _ascii_digits(text: str) -> str:
    """Digits of other scripts, and the full-width signs that come with them."""
    text = re.sub(r"[\uff01-\uff0b\uff0d-\uff5e]", lambda sign: unicodedata.normalize("NFKC", sign[0]), text)
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)


def _marked_answers(text: str) -> list[tuple[int, Fraction | None]]:
    """Where each final-answer mark's answer ends, and its value, in the order of the text."""
    found = [(end, _only_number(content)) for end, content in boxes(text) if content.strip()]
    found += _worded_marks(text)
    return sorted(found, key=lambda each: each[0])


def _worded_marks(text: str) -> Iterator[tuple[int, Fraction | None]]:
    for mark in _MARK.finditer(text):
        lead = _LEAD.match(text, mark.end())
        start = lead.end() if lead else mark.end()
        sentence = _SENTENCE.match(text, start)
        if not sentence or BOX.search(said := sentence[0]):
            continue
        if _DIGIT.search(plain := _ASIDE.sub("", said)):
            said = plain
        first = _NUMBER.match(said)
        if mark["hashes"] or mark["label"]:
            # These also open a heading or a worked solution, as in "#### 1. Add the costs".
            heading = _HEADING if mark["hashes"] else _FIRST_STEP
            if first and _ONLY_A_UNIT.fullmatch(said, first.end()) and not heading.match(text, start):
                yield sentence.end(), _value_unless_piece(first)
            elif mark["label"] and said != sentence[0] and not _DIGIT.search(text, sentence.end()):
                yield sentence.end(), _last_number(said)
        elif first and "=" not in said and not _WORKING.match(said, first.end()):
            yield sentence.end(), None if _SECOND_NUMBER.match(said, first.end()) else _value_unless_piece(first)
        elif (first or not mark["stated"]) and _DIGIT.search(said):
            yield sentence.end(), _last_number(said)


def _only_number(box: str) -> Fraction | None:
    numbers = [number for number in _NUMBER.finditer(box.rpartition("=")[2]) if not _is_in_unit_or_name(number)]
    return _value_unless_piece(numbers[0]) if len(numbers) == 1 else None


def _last_number(text: str) -> Fraction | None:
    for number in reversed(list(_NUMBER.finditer(text))):
        if not _is_in_unit_or_name(number):
            return _value_unless_piece(number)
    return None


def _before(number: re.Match[str]) -> str:
    return number.string[max(number.start() - CONTEXT, 0) : number.start()]


def _is_in_unit_or_name(number: re.Match[str]) -> bool:
    before = _before(number)
    if raised := _RAISED_UNIT.search(before):
        return is_unit(raised[1])
    return bool((_IN_NAME.search(before) and not _CURRENCY.search(before)) or _PER_UNIT.search(before))


def _value_unless_piece(number: re.Match[str]) -> Fraction | None:
    """The number's value, or None if it is a piece of a larger number or of an expression."""
    is_piece = _PIECE_BEFORE.search(_before(number)) or _PIECE_AFTER.match(number.string, number.end())
    return None if is_piece else _value(number)


def _value(number: re.Match[str]) -> Fraction | None:
    if len(number[0]) > LONGEST_NUMBER:
        return None
    if number["decimal"]:
        value = Fraction(number["decimal"].replace(",", ""))
        exponent = int((number["tens"] or number["times_ten"] or number["power"] or "0").strip("^{}() "))
        if abs(exponent) * (len(number["decimal"]) if number["power"] else 1) > LONGEST_NUMBER:
            return None
        if number["power"] and not value and exponent <= 0:
            return None
        value = value**exponent if number["power"] else value * Fraction(10) ** exponent
    else:
        top, bottom = int(number["top"] or number["upper"]), int(number["bottom"] or number["lower"])
        if bottom == 0 or (number["whole"] and not 0 < top < bottom):
            return None
        value = int(number["whole"] or 0) + Fraction(top, bottom)
    return value * SCALES.get((number["scale"] or "").lower(), 1) * (-1 if number["minus"] else 1)
