"""A count with its noun, for commands and documents alike."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (abs(count) != 1)}"
