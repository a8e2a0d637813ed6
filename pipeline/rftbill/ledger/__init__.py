"""What a job owes, as a pure function of its events and a price book. May import events; no I/O, no clock.

Read it in this order: `job` and `chunk` (the facts), `policy` (the fate of each step), `price_book` and
`tally` (its price), `charges` and `decide` (what is billed when), `usage` (a job as it stands).
"""
