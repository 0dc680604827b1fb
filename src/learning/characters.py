"""Unicode's normal forms, in time that grows only as the text does."""

import re
import unicodedata
from typing import Literal

_LONGEST_RUN = 500
_MAY_BE_ACCENTS = re.compile(r"(?:[^\w\s\x00-\x7f]|[\uff9e\uff9f])+")


def normalised(text: str, form: Literal["NFKC", "NFKD"] = "NFKC") -> str:
    """Python sorts a run of accents in quadratic time, so one that is longer than any in writing is done in parts."""
    if len(text) <= _LONGEST_RUN or text.isascii():
        return unicodedata.normalize(form, text)
    runs = _MAY_BE_ACCENTS.finditer(text)
    cuts = [cut for run in runs for cut in range(run.start() + _LONGEST_RUN, run.end(), _LONGEST_RUN)]
    parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return "".join(unicodedata.normalize(form, part) for part in parts)


def folded(text: str) -> str:
    """For comparing: neither case nor the way that an accent is encoded counts."""
    # Case folding can undo NFKC, so it is applied on both sides.
    return normalised(normalised(text).casefold())
