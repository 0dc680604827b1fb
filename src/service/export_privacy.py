"""Keeps end users' tasks private in exported tables, so that reading one back does not share them."""

import logging
from typing import Any

from safla.environments.dataset_exports import PRIVATE_COLUMN, USER_COLUMN
from safla.learning.cases import Case
from safla.records.tasks import Task
from safla.records.users import hash_user

PRIVACY_COLUMNS = (USER_COLUMN, PRIVATE_COLUMN)


def is_case_private(case: Case) -> bool:
    """A shared case with tool results counts as private, because an export holds its whole task."""
    return not case.is_shared or case.public_task is not None


def build_privacy_cells(task: Task | None, user_key: int | None, *, is_private: bool) -> dict[str, Any]:
    """Return the `PRIVACY_COLUMNS` of one row. A redacted id is omitted: several users may have the same."""
    user = task.user if task and hash_user(task.user) == user_key else None
    return {USER_COLUMN: user, PRIVATE_COLUMN: is_private}


def warn_of_omitted_rows(noun: str, omitted_count: int) -> None:
    if omitted_count:
        message = "%s left out, since they hold end users' private text: %d. --share writes those too."
        logging.getLogger("safla").warning(message, noun, omitted_count)
