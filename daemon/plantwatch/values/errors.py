"""Mistakes that a user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """A fault in what the user gave us. The message names the place, the cause and the remedy."""


class Ambiguous(UserError):
    """It can be read in two ways, so nothing that is written like it can be used until the user says which."""


@contextmanager
def at(place: object) -> Iterator[None]:
    """Prefix any UserError raised inside with a file name or a key, and make one of a failure to use a file."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None
    except OSError as error:
        raise UserError(f"{place}: {error.strerror or error}") from None


def suggest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else the choices."""
    names = list(valid)
    folded = {each.casefold(): each for each in names}
    if near := get_close_matches(name.casefold(), folded, n=1):
        return f'did you mean "{folded[near[0]]}"?'
    if not names:
        return "none is defined"
    return f"choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
