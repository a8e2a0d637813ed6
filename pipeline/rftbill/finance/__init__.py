"""From charges to the books: the close, invoices, credits, reconciliation and exports.

May import ledger, logs, kafka and warehouse, and of admin the pipeline's progress and setup checks.
"""
