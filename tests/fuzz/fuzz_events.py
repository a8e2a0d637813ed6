"""`make fuzz`: atheris on the event parser and, behind it, the ledger.

Coverage comes from rftbill's Python alone. pydantic's core, which reads the JSON and checks each field, is
compiled without instrumentation: it guides the search only by the refusals and events that it returns.
"""

import sys
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["rftbill"]):
    from support.fuzzing import EXAMPLES, mutate, survive


def _try(data: bytes) -> None:
    survive(data)


def _mutate(data: bytes, max_size: int, seed: int) -> bytes:
    random = Random(seed)
    return atheris.Mutate(data, max_size) if random.random() < 0.2 else mutate(data, random)[:max_size]


def _main(corpus: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate([*EXAMPLES, b"\n".join(EXAMPLES[:8]), b"\n".join(EXAMPLES[:16])]):
        (corpus / f"example-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, _try, custom_mutator=_mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
