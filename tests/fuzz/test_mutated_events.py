"""The fuzz target without atheris: the same mutator and the same checks, seeded and blind to coverage."""

from random import Random

import pytest

from support.fuzzing import EXAMPLES, mutate, survive


@pytest.mark.parametrize("seed", range(3))
def test_mutated_events_are_billed_or_refused(seed):
    random, accepted, refused = Random(seed), 0, 0
    for _ in range(20):
        data = b"\n".join(EXAMPLES[: random.randint(1, len(EXAMPLES))])
        for _ in range(20):
            data = mutate(data, random)
            counts = survive(data)
            accepted, refused = accepted + counts[0], refused + counts[1]
    # Otherwise the mutator has stopped reaching one side or the other.
    assert accepted > 500
    assert refused > 500
