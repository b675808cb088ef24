"""Parses a search for a patient: words of a name, parts of an id, and a birth date or a part of one."""

import calendar
import re
from dataclasses import dataclass

from nextmarker.db.repositories.search import TermPattern
from nextmarker.db.search_terms import MAX_TERM_LENGTH, expand_digraphs, split_segments, transliterate_text

MONTHS = {
    name: month.value for month in calendar.Month for name in (month.name.lower(), month.name[:3].lower())
} | {"sept": 9}
NUMERIC_DATE = re.compile(r"\d{1,4}(?:[-/.]\d{1,4}){1,2}")
ORDINAL = r"(?:st|nd|rd|th)"
DAY, MONTH = rf"(?P<day>\d{{1,2}}){ORDINAL}?", f"(?P<month>{'|'.join(MONTHS)})"
SPELLED_DATES = [
    re.compile(rf"(?<![\w-]){fields}(?P<year>\d{{4}}|\d\d)(?![\w-])", re.IGNORECASE | re.ASCII)
    for fields in (rf"{DAY}[ ./-]*{MONTH}[ .,/-]*", rf"{MONTH}[ .]+{DAY}[ ,]+")
]
SPACED_DATE = re.compile(r"(?<![\w-])(\d{1,2})\.? (\d{1,2})\.? (\d{4})(?![\w-])")
YEAR = re.compile(r"(?:18|19|20)\d\d")
# The field orders that a date is read in. An ambiguous date matches under each of them.
FIELD_ORDERS = {2: ("ym", "my", "dm", "md"), 3: ("ymd", "dmy", "mdy")}


@dataclass(frozen=True)
class QueryWord:
    """A patient matches fully if one of `whole` matches, and otherwise partly if one of `partial` does."""

    whole: tuple[TermPattern, ...]
    partial: tuple[TermPattern, ...]


def parse_query(search: str) -> list[QueryWord]:
    """A patient must match every word."""
    words: list[QueryWord] = []
    segments: list[tuple[str, str]] = []
    # A complete date becomes one token, which selects far fewer candidates than any of its fields.
    search = SPACED_DATE.sub(r"\1/\2/\3", " ".join(search.split()))
    for pattern in SPELLED_DATES:
        search = pattern.sub(_format_iso_date, search)
    for token in re.split(r"[\s,;]+", search):
        text = transliterate_text(token).strip("-/.()")
        if NUMERIC_DATE.fullmatch(text) and (dates := _build_date_patterns(re.split(r"\D", text))):
            digits = re.sub(r"\D", "", text)[:MAX_TERM_LENGTH]
            words.append(QueryWord((TermPattern(digits), *dates), (TermPattern(digits, True),)))
        else:
            plain, expanded = split_segments(token), split_segments(expand_digraphs(token))
            segments += zip(plain, expanded if len(expanded) == len(plain) else plain, strict=True)
    has_month = any(text in MONTHS for text, _ in segments)
    has_year = any(YEAR.fullmatch(text) for text, _ in segments)
    has_number = any(text[0].isdigit() for text, _ in segments)
    for spellings in segments:
        text, distinct_spellings = spellings[0], dict.fromkeys(spellings)
        whole = [TermPattern(spelling) for spelling in distinct_spellings]
        partial = [TermPattern(spelling, True) for spelling in distinct_spellings]
        if text in MONTHS:
            (whole if has_number else partial).append(TermPattern(f"#m{MONTHS[text]:02}", True))
        elif YEAR.fullmatch(text):
            whole.append(TermPattern(f"#{text}", True))
        elif YEAR.fullmatch(f"{text}0"):
            partial.append(TermPattern(f"#{text}", True))
        elif match := re.fullmatch(r"(\d\d)(\d\d)(\d\d|\d{4})", text):
            whole += _build_date_patterns(list(match.groups()))
            whole += _build_date_patterns([text[:4], text[4:6], text[6:]]) if len(text) == 8 else ()
        elif (has_month or has_year) and (match := re.fullmatch(rf"(\d{{1,2}}){ORDINAL}?", text)):
            # Without a month or a year beside it, a small number is only a part of an id.
            whole.append(TermPattern(f"#d{int(match[1]):02}"))
            if not has_month:
                whole.append(TermPattern(f"#m{int(match[1]):02}", True))
            elif not has_year:
                whole += (TermPattern(f"#{year}", True) for year in _expand_year(match[1]))
        words.append(QueryWord(tuple(whole), tuple(partial)))
    return list(dict.fromkeys(words))


def _format_iso_date(match: re.Match[str]) -> str:
    """A year of two digits is read as 19xx."""
    year = match["year"] if len(match["year"]) == 4 else f"19{match['year']}"
    return f"{year}-{MONTHS[match['month'].lower()]}-{match['day']}"


def _build_date_patterns(fields: list[str]) -> list[TermPattern]:
    patterns = []
    for order in FIELD_ORDERS[len(fields)]:
        values = dict(zip(order, fields, strict=True))
        month, day = values["m"], values.get("d", "1")
        if max(len(month), len(day)) > 2 or not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
            continue
        suffix = f"{int(month):02}-{int(day):02}" if "d" in values else f"{int(month):02}"
        if "y" not in values:
            patterns.append(TermPattern(f"#m{suffix}"))
        else:
            patterns += (
                TermPattern(f"#{year}-{suffix}", "d" not in values) for year in _expand_year(values["y"])
            )
    return list(dict.fromkeys(patterns))


def _expand_year(text: str) -> list[str]:
    if len(text) == 2:
        return [f"19{text}", f"20{text}"]
    return [text] if YEAR.fullmatch(text) else []
