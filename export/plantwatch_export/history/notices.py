"""One notice of each kind, however many files or tags give it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from plantwatch_export.terminal import listed

MOST_ALIKE = 2  # notices of one kind that are still given one by one


def condense(notices: Iterable[tuple[str, str]]) -> list[str]:
    """Each notice comes with the file or tag that it is about, or with "" if it is about all."""
    kinds: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for subject, text in dict.fromkeys(notices):
        kinds[_kind(text)].append((subject, text))
    lines = []
    for alike in kinds.values():
        subjects = list(dict.fromkeys(subject for subject, _ in alike))
        if len(alike) <= MOST_ALIKE:
            lines += [_about(*each) for each in alike]
        elif len({text for _, text in alike}) == 1:
            lines.append(_about(listed(subjects, 10), alike[0][1]))
        else:
            others = list(dict.fromkeys(subject or text.partition(": ")[0] for subject, text in alike[1:]))
            lines.append(f"{_about(*alike[0])}. {len(alike) - 1:,} more like it: {listed(others, 10)}")
    return lines


def _about(subject: str, text: str) -> str:
    return f"{subject}: {text}" if subject else text


def _kind(text: str) -> str:
    """A notice without its tag, examples and counts."""
    if not text.startswith("left out"):
        text = re.sub(r"^[^\"]*?: ", "", text)
    text = re.sub(r'"[^"]*"|\(.*\)|: .*', "", text)
    return " ".join(word.removesuffix("s") for word in re.findall(r"\b[a-z]+\b", text))
