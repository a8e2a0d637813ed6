"""Failures that a person can act on. The command line prints them as one line, with no traceback."""


class RftbillError(Exception):
    """The message names the cause and, where there is one, the setting or command that mends it."""


class Unreachable(RftbillError):
    """Kafka or ClickHouse did not answer. The same call may succeed later."""
