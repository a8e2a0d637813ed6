"""Billing for reinforcement fine-tuning.

The public Python surface is the `__all__` of `rftbill.events` and of `rftbill.fleet`. Every other
module is private: reach it through the `rftbill` command, the SQL views or the HTTP API.
"""
