PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The harness and the benchmarks start servers as the tests do.
WITH_SUPPORT := PYTHONPATH=tests $(BIN)/python
# The tests start hundreds of processes, and each would compile rftbill again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-client test-trainers test-slow test-tools test-oldest-clickhouse \
	lint chaos chaos-soak chaos-sabotage fuzz bench bench-limits bench-invoice bench-client bench-admission bench-gateway \
	bench-api soak docs schemas upgrade-data servers install pins

demo: $(INSTALLED)
	$(BIN)/rftbill demo --output build/demo

# Four at a time, since most tests wait on servers. For some only: make test ARGS="tests/ledger -x"
TOGETHER := --numprocesses=4 --dist=loadfile --no-loadscope-reorder
# `.ci/run` adds the heavy ones, which need Node, jq or servers of their own.
MARKS := not slow and not tools and not heavy
test: $(INSTALLED)
	$(BIN)/pytest -m '$(MARKS)' $(or $(ARGS),$(TOGETHER))

# Frozen brokers, OAuth, caps on memory, fuzzed routes and other long stories, and the pages in a browser,
# which need chromium on PATH.
test-slow: $(INSTALLED)
	$(BIN)/pytest -ra -m 'slow and not tools' $(or $(ARGS),$(TOGETHER))

# Checks against stripe-mock, Prometheus, Grafana's libraries and the validators of FOCUS, Compose and Kubernetes.
# The first run installs those that are not on PATH, with apt, micromamba and npm.
TOOLS := $(CURDIR)/.rftbill/tools
test-tools: export PATH := $(PATH):$(subst $() ,:,$(patsubst %,$(TOOLS)/%/bin,conda debian/usr python focus go golang))
test-tools: $(INSTALLED)
	tests/install_tools.sh $(TOOLS)
	$(BIN)/pytest -ra -m tools $(or $(ARGS),$(TOGETHER))

# rftbill-fleet as users install it. It needs a Python 3.10: PYTHON310, or else one from conda-forge.
PYTHON310 ?= $(or $(shell python3.10 -c 'import sys; print(sys.executable)' 2>/dev/null),$(CURDIR)/.rftbill/python3.10/bin/python)
test-client: $(INSTALLED)
	test -x $(PYTHON310) || micromamba create --quiet --yes --prefix .rftbill/python3.10 --channel conda-forge python=3.10
	$(BIN)/pip install --quiet uv
	PYTHON310=$(PYTHON310) $(BIN)/pytest -rP tests/client/test_distribution.py $(ARGS)

# Real trainers. The first run installs PyTorch and TRL (2.3 GB with micromamba), and downloads a tokenizer.
TRAINERS := .rftbill/trainers
test-trainers: $(INSTALLED) $(TRAINERS)/installed
	$(TRAINERS)/bin/python -m pip install --quiet pytest pytest-asyncio ./client
	$(TRAINERS)/bin/python -m pytest --confcutdir=tests/fleet tests/fleet/test_trl.py
	$(BIN)/pytest -rP tests/trainers/test_trainers.py $(ARGS)

$(TRAINERS)/installed: examples/grpo/requirements.txt
	tests/trainers/environment.sh $(CURDIR)/$(TRAINERS) $(PYTHON)
	touch $@

# The migrations, views and panels on the oldest ClickHouse that `setup` accepts, installed in a folder of its own.
OLDEST_CLICKHOUSE := 26.7.3
test-oldest-clickhouse: $(INSTALLED) .rftbill/clickhouse-$(OLDEST_CLICKHOUSE)
	PYTHONPATH=$(CURDIR)/.rftbill/clickhouse-$(OLDEST_CLICKHOUSE) RFTBILL_TEST_SERVERS= \
		$(BIN)/pytest tests/cluster/oldest_clickhouse.py tests/deploy/test_dashboards.py

.rftbill/clickhouse-%: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --no-compile --target $@ chdb-core==$*

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Every kind of fault, on one real broker and then on three. For one seed: make chaos ARGS="fleet 3"
chaos: $(INSTALLED)
	$(WITH_SUPPORT) -m chaos $(or $(ARGS),fleet)

# At least 1,000 faults. Run it alone on the machine.
chaos-soak: $(INSTALLED)
	$(WITH_SUPPORT) -m chaos soak $(ARGS)

# Takes each safeguard out of the workers in turn, and fails unless the harness goes red.
chaos-sabotage: $(INSTALLED)
	$(WITH_SUPPORT) -m chaos sabotage $(ARGS)

# Only this needs atheris, which lacks wheels for some platforms. Longer: make fuzz ARGS=-max_total_time=3600
fuzz: $(INSTALLED)
	$(BIN)/pip install --quiet 'atheris>=3,<4'
	$(WITH_SUPPORT) tests/fuzz/fuzz_events.py build/fuzz/corpus -artifact_prefix=build/fuzz/ \
		-max_len=8192 -max_total_time=60 -print_final_stats=1 $(ARGS)

# Run benchmarks alone on a Linux machine. docs/performance.md has their methods; ARGS=--help lists options.
bench: $(INSTALLED)
	$(WITH_SUPPORT) benchmarks/drain.py $(ARGS)

bench-limits bench-invoice bench-client bench-admission: bench-%: $(INSTALLED)
	$(WITH_SUPPORT) benchmarks/$*.py $(ARGS)

# A script named gateway.py would hide the tests' package of that name.
bench-gateway: $(INSTALLED)
	$(WITH_SUPPORT) benchmarks/ingest.py $(ARGS)

bench-api: $(INSTALLED)
	$(WITH_SUPPORT) benchmarks/api_load.py $(ARGS)

# An hour of steady traffic, which fails unless memory is flat. For less: make soak ARGS="--minutes 10"
soak: $(INSTALLED)
	$(WITH_SUPPORT) benchmarks/soak.py $(ARGS)

# Rewrites the manual's generated tables and the views' columns.
docs: $(INSTALLED)
	$(BIN)/python docs/generate.py

schemas: $(INSTALLED)
	$(BIN)/python schemas/generate.py schemas

# Has a release write its upgrade test's data again: make upgrade-data RELEASE=0.2.0
# Only for adding to the data: see tests/upgrade/__init__.py. RELEASE_PYTHON=.venv/bin/python spares an install.
COMMIT_0.1.0 := 487053d
COMMIT_0.2.0 := b38f0f8
upgrade-data:
	$(if $(COMMIT_$(RELEASE)),,$(error give RELEASE=0.1.0 or RELEASE=0.2.0))
	rm -rf build/release
	mkdir -p build/release
	git archive $(COMMIT_$(RELEASE)) | tar -x -C build/release --exclude=tests/upgrade
	$(if $(RELEASE_PYTHON),,$(MAKE) -C build/release install)
	PYTHONPATH=build/release/pipeline:build/release/tests:tests \
		$(or $(RELEASE_PYTHON),build/release/$(BIN)/python) -m upgrade.v$(subst .,_,$(RELEASE)).record

# Keeps Kafka and ClickHouse running, so that test runs need not start their own.
servers: $(INSTALLED)
	$(WITH_SUPPORT) -m support.servers .rftbill/test-servers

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
