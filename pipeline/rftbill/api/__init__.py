"""What customers see: the usage API, the dashboard, and the keys to both.

May import ledger, warehouse and finance. Every read goes through the `Organisation` that the request's key
names. Answers are built field by field, so the fleet's own text has no way out.
"""
