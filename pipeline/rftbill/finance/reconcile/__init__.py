"""Proves that the books add up: events against jobs, jobs against charges, and charges against invoices.

The events are summed again in SQL, with none of the ledger's code, so the two sides are independent.
"""
