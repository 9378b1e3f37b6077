"""Labels and tags as people type them: "Cat", "cat" and "CAT " name one class."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

from codebooklearn.core.checks import check_choice
from codebooklearn.core.errors import InputError

LETTER_CASES = ("auto", "keep", "merge")

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_MOST_NAMED = 5


def plain_spelling(name: str, keep_case: bool = False) -> str:
    """Return what all spellings of a name have in common."""
    plain = " ".join(_INVISIBLE.sub("", normalize("NFC", name)).split())
    return plain if keep_case else plain.lower()


def merge_spellings(
    names: Iterable[str], letter_case: str, are_folders: bool = False
) -> dict[str, str]:
    """Map each name to its commonest spelling, and warn if that merges any.

    Case may be meant where it tells sibling folders or single letters apart. With `letter_case`
    "auto", that raises an error.
    """
    keep_case = check_choice("letter_case", letter_case, LETTER_CASES) == "keep"
    counts, groups = Counter(names), defaultdict(list)
    # In a tie, an ordinary space wins, and then lower case.
    for name in sorted(counts, key=lambda n: (counts[n], plain_spelling(n, True) == n, n))[::-1]:
        groups[plain_spelling(name, keep_case)].append(name)
    merged = {plain: group for plain, group in groups.items() if len(group) > 1}
    for plain, group in merged.items():
        differ_in_case = len({plain_spelling(name, True) for name in group}) > 1
        if letter_case == "auto" and differ_in_case and (are_folders or len(plain) == 1):
            raise InputError(
                f"the {'folders' if are_folders else 'labels'} {' and '.join(map(repr, group))} "
                "differ only in letter case: add letter_case=keep to keep them apart, or "
                "letter_case=merge to make them one class"
            )
    if merged:
        shown = "; ".join(
            f"{' and '.join(map(repr, others))} as {best!r}"
            for best, *others in list(merged.values())[:_MOST_NAMED]
        )
        more = f"; and {len(merged) - _MOST_NAMED:,} more" * (len(merged) > _MOST_NAMED)
        warnings.warn(
            f"merged names that differ only in letter case or spaces: {shown}{more}", stacklevel=3
        )
    return {name: group[0] for group in groups.values() for name in group}


def merged_labels(labels: Sequence[str], letter_case: str, are_folders: bool = False) -> list[str]:
    spellings = merge_spellings(labels, letter_case, are_folders)
    return [spellings[label] for label in labels]


def as_known(names: Iterable[Any], known: Iterable[Any]) -> list[Any]:
    """Spell each name as a model knows it. One that fits no known name, or several, is kept.

    The text "7" fits the number 7, since a folder or a table can only hold text.
    """
    exact, by_spelling = set(known), defaultdict(list)
    for name in exact:
        by_spelling[plain_spelling(str(name))].append(name)

    def spelt(name: Any) -> Any:
        fitting = [] if name in exact else by_spelling.get(plain_spelling(str(name)), [])
        return fitting[0] if len(fitting) == 1 else name

    return list(map(spelt, names))
