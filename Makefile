PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: test chaos chaos-sabotage lint schemas demo install servers pins

# Pass pytest's own arguments as in: make test ARGS="tests/local -x"
test: $(INSTALLED)
	$(BIN)/pytest $(ARGS)

# Over 200 faults on real servers. For one seed: make chaos ARGS="fleet 3"
chaos: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m chaos $(or $(ARGS),fleet)

# Takes each safeguard out of the workers in turn, and fails unless the harness goes red.
chaos-sabotage: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m chaos sabotage $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: $(INSTALLED)
	$(BIN)/python schemas/generate.py schemas

demo: $(INSTALLED)
	$(BIN)/rftbill demo --output build/demo

# Keeps Kafka and ClickHouse running, so that test runs need not start their own.
servers: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m support.servers .rftbill/test-servers

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local]' --group dev
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rftbill needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# Rewrites constraints.txt after a change to pyproject.toml. To move to newer versions: make pins ARGS=--upgrade
pins: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra local --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command 'make pins' --output-file constraints.txt $(ARGS)

# Run benchmarks alone on the machine; docs/performance.md has their methods. ARGS=--help lists the options.
.PHONY: bench bench-client bench-limits
bench: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python benchmarks/drain.py $(ARGS)

.PHONY: bench-invoice
bench-invoice: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python benchmarks/invoice.py $(ARGS)

bench-client: $(INSTALLED)
	$(BIN)/python benchmarks/client.py $(ARGS)

bench-limits: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python benchmarks/limits.py $(ARGS)

# Only this target needs atheris, which lacks wheels for some platforms. Longer: make fuzz ARGS=-max_total_time=3600
.PHONY: fuzz
fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet 'atheris>=3,<4'
	PYTHONPATH=tests $(BIN)/python tests/fuzz/fuzz_events.py build/fuzz/corpus -artifact_prefix=build/fuzz/ \
		-max_len=8192 -max_total_time=60 -print_final_stats=1 $(ARGS)
