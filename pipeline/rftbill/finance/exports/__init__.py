"""A month as CSV for other systems: FOCUS for FinOps tools, and a journal for the general ledger."""
