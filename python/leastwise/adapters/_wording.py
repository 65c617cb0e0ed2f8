"""Tells an app's fixed words from what it filled in, in a prompt that its code put together."""

import datetime
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator

from .._ledger import DISTINCTIVE

HOLE = "\0"
# A text is cut this often at most. What is left of it counts as filled in.
MAX_MATCHES = 256

_FIELD = re.compile(r"\{\{|\}\}|\{[\w.\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}")
_LETTERS = re.compile(r"[^\W\d_]{2}")
_DATE = re.compile(
    r"(?:[\d\s,.:/+TZ-]|UTC|[AP]M|(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
    r"|Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)+"
)

Template = tuple[str, ...]
Span = tuple[int, int]


def templates_of(text: str) -> frozenset[Template]:
    """The forms in which a string can reach a prompt. Each is its fixed pieces, around holes."""
    formatted = _FIELD.sub(lambda found: found[0][0] if found[0] in ("{{", "}}") else HOLE, text)
    forms = {
        tidy(each).strip()
        for each in (text, formatted)
        for tidy in (str, textwrap.dedent, inspect.cleandoc)
    }
    # Space between two holes would only cut what fills them at the wrong place.
    joined = (re.sub(r"\0[\s\0]*\0", HOLE, form) for form in forms if _LETTERS.search(form))
    return frozenset(tuple(form.split(HOLE)) for form in joined)


class Wording:
    def __init__(self, templates: Iterable[Template] = ()) -> None:
        sized = {(sum(map(len, template)), template) for template in templates}
        self._templates = sorted(sized, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._templates)

    def split(self, text: str, known: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        """Each piece in order, and whether it is fixed. Text that is `known` stays in one piece."""
        waiting, matches = [(text, False)], 0
        while waiting:
            piece, fixed = waiting.pop()
            if fixed or not piece.strip() or known(piece):
                yield piece, fixed
            elif matches and _is_small_fact(piece.strip()):
                yield piece, True
            elif matches < MAX_MATCHES and (spans := self._match(piece)):
                matches += 1
                waiting += reversed(_cut(piece, spans))
            else:
                yield piece, False

    def _match(self, text: str) -> list[Span]:
        """The longest template, or one that it was filled into, which must be cut out first."""
        spans = self._longest(text, None)
        while spans:
            start, end = spans[0][0], spans[-1][1]
            hidden = text[:start] + HOLE * (end - start) + text[end:]
            if not (outer := self._longest(hidden, start)):
                break
            spans = outer
        return spans

    def _longest(self, text: str, around: int | None) -> list[Span]:
        """The longest template whose pieces all stand in the text, in order."""
        first, last = len(text) - len(text.lstrip()), len(text.rstrip())
        for size, template in self._templates:
            if size > len(text) or template[0] not in text:
                continue
            spans = _spans(template, text, last)
            if spans and around is not None and not spans[0][0] < around < spans[-1][0]:
                continue
            if spans and (size >= DISTINCTIVE or _frames(template, spans, first, last)):
                return spans
        return []


def _spans(template: Template, text: str, last: int) -> list[Span]:
    spans, done = [], 0
    for at, piece in enumerate(template, 1):
        if piece:
            closes = 1 < at == len(template) and text.endswith(piece, done, last)
            start = last - len(piece) if closes else text.find(piece, done)
            if start < 0:
                return []
            done = start + len(piece)
            spans.append((start, done))
    return spans


def _frames(template: Template, spans: list[Span], first: int, last: int) -> bool:
    """A few words could stand anywhere by chance, so they must begin or end the text."""
    opens, closes = template[0], template[-1]
    fits = (not opens or spans[0][0] == first) and (not closes or spans[-1][1] == last)
    return fits and bool(opens or closes)


def _cut(text: str, spans: list[Span]) -> list[tuple[str, bool]]:
    pieces, done = [], 0
    for start, end in spans:
        pieces += [(text[done:start], False), (text[start:end], True)]
        done = end
    return [each for each in [*pieces, (text[done:], False)] if each[0]]


def _is_small_fact(text: str) -> bool:
    """A count or this year's date. Most prompts hold one, and neither can carry an order."""
    if len(text) <= 3:
        return text.isdecimal()
    year = str(datetime.date.today().year)
    return len(text) <= 40 and year in text and _DATE.fullmatch(text) is not None
