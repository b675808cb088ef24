"""The terms under which a patient is indexed. A change here needs a migration that indexes them again.

Word terms are lower-case ASCII letters and digits. Birth date terms start with `#`, and id keys with `=`.
"""

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable

from anyascii import anyascii

MAX_TERM_LENGTH, MAX_ID_KEY_LENGTH = 40, 200
# A segment with more runs of letters and digits is random, such as a hash, and nobody searches for one run.
MAX_RUN_COUNT = 4
# Names with these letters are also spelled with two: Müller as Mueller, Sørensen as Soerensen.
DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
INVISIBLE_CATEGORIES = ("Cf", "Cc", "Zs", "Zl", "Zp")


def transliterate_text(text: str) -> str:
    """Lower-case ASCII without apostrophes."""
    return re.sub(r"['`]", "", anyascii(unicodedata.normalize("NFC", text)).lower())


def split_segments(text: str) -> list[str]:
    """The alphanumeric segments of `text`, transliterated."""
    return [segment[:MAX_TERM_LENGTH] for segment in re.findall(r"[a-z0-9]+", transliterate_text(text))]


def expand_digraphs(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower().translate(DIGRAPHS)


def build_id_key(patient_id: str) -> str:
    """Equal for ids that differ only in letter case, spaces or invisible characters."""
    visible = (
        character
        for character in unicodedata.normalize("NFKC", patient_id).casefold()
        if unicodedata.category(character) not in INVISIBLE_CATEGORIES
    )
    return f"={''.join(visible)[:MAX_ID_KEY_LENGTH]}"


def build_terms(ids: Iterable[str], name: str | None, birth_date: dt.date) -> set[str]:
    """Without the id keys."""
    terms = {f"#{birth_date}", f"#m{birth_date:%m-%d}", f"#d{birth_date:%d}"}
    for patient_id in ids:
        segments = split_segments(patient_id)
        terms.update(segments, ["".join(segments)])
        for segment in segments:
            if len(runs := re.findall(r"[a-z]+|\d+", segment)) <= MAX_RUN_COUNT:
                terms.update(runs, (run.lstrip("0") for run in runs))
    for spelling in (name, expand_digraphs(name)) if name else ():
        words = [split_segments(word) for word in spelling.split()]
        for index, segments in enumerate(words):
            terms.update(segments, ["".join(segments)])
            if index and sum(map(len, words[index - 1])) <= 3:  # A particle, as in "van der Berg".
                terms.add("".join(segment for word in words[index - 1 :] for segment in word))
        # The parts of O'Brien and McDonald, and the syllables of a Chinese name.
        terms.update(part.lower() for part in re.findall(r"[A-Z]?[a-z]+|[A-Z]{2,}", anyascii(spelling)))
    return {term[:MAX_TERM_LENGTH] for term in terms if term}


def format_search_text(terms: Iterable[str]) -> str:
    """The value of `patients.search_text`: each term between two spaces."""
    return f" {' '.join(sorted(terms))} "
