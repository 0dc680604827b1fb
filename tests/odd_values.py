"""Values that no caller means to give, by name."""

from decimal import Decimal

import numpy as np

from safla import limits


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def holding_itself():
    value = {}
    value["again"] = value
    return value


ODD = {
    "None": None,
    "True": True,
    "zero": 0,
    "negative": -1,
    "fraction": 1.5,
    "NaN": float("nan"),
    "infinity": float("inf"),
    "over 64 bits": 2**64,
    "over a float": 10**400,
    "unprintable": 10**5000,
    "complex": 1j,
    "decimal NaN": Decimal("sNaN"),
    "bytes": b"\xff",
    "empty text": "",
    "half a character": "caf\ud83d",
    "NUL": "a\0b",
    "long name": "~" + "x" * 5000,
    "too long": "x" * (limits.MAX_CHARACTERS + 1),
    "object": object(),
    "set": {1, "a"},
    "empty list": [],
    "list of odd": [None, float("nan")],
    "odd keys": {1: 2, None: 3, (4,): 5},
    "odd inside": {"caf\ud83d\0": ["caf\ud83d\0"]},
    "NaN inside": {"a": float("nan")},
    "huge inside": {"a": 10**5000},
    "cycle": holding_itself(),
    "deep": nested(5000),
    "numpy whole": np.int64(1),
    "numpy NaN": np.float32("nan"),
    "numpy truth": np.True_,
    "numpy array": np.arange(3),
}
