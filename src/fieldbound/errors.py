"""The exception for invalid input."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file or option that cannot be used. Its message is one line that names the cause."""


def reject_unknown_keys(keys: Iterable[str], accepted: Iterable[str], prefix: str = "") -> None:
    """Raise `InputError` for the first of `keys` that is not in `accepted`."""
    accepted = sorted(set(accepted))
    for key in keys:
        if key not in accepted:
            matches = difflib.get_close_matches(key, accepted, n=1)
            hint = f"the keys are {', '.join(accepted)}" if accepted else "there are no such keys"
            if matches:
                hint = f"did you mean {prefix + matches[0]!r}?"
            raise InputError(f"unknown key {prefix + key!r}; {hint}")
