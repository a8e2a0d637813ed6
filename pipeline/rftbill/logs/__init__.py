"""The topics that only rftbill writes, and their formats. May import kafka and ledger; never Faust."""
