"""What an id or a model's name may be."""

import re

ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.:/-]{0,199}$"
_ID = re.compile(ID_PATTERN)


def is_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None
