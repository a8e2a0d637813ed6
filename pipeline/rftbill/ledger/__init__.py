"""What a job owes, as a pure function of its events and a price book. May import events; no I/O, no clock.

Read it in this order:

    facts, chunk, calls, job       what was reported, and `commands` for what people ask
    quick, fold                    from records to those facts
    policy, fates                  the rules, and the rules applied to each step
    items, price_book, pricing     what can be billed, and at which price
    measure, tally, owed           from steps to the lines that a job owes
    contradictions, review         when a person must look first
    charges, decide, refunds       what is billed when
    usage                          a job as it stands
"""
