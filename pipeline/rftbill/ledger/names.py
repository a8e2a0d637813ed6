"""The words on a charge. They stand alone so that an invoice can be written without loading the ledger."""

from typing import Literal

EndReason = Literal["failed", "cancelled", "succeeded"]
Reason = Literal["paused", "adjustment", "credit"] | EndReason
Item = Literal["training", "grader_input", "grader_cached_input", "grader_output", "credit"]
