PYTHON ?= python3
BENCH_PYTHON ?= python3.12
BIN := .venv/bin
# Three processes keep two cores busy, since tests also wait.
PYTEST := $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder
CATALOG := skills_app/locale/zh_Hans/LC_MESSAGES/django
PEERS := tests/peers/packages
CONTEST := .venv/bench/bin/python -m benchmarks.contest --contextforge .venv/contextforge --fastmcp .venv/fastmcp
COMPILE := uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate

# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all peers multilingual-model lint conformance fuzz bench profile chaos messages lock

run: .venv/installed
	@exec $(BIN)/skillward up --demo $(if $(PORT),--port $(PORT))

test: .venv/installed-dev
	$(PYTEST) -m "not slow" $(ARGS)

# Needs PostgreSQL's and Redis's programs, Node 20 or later, git's history, and pip's and npm's indexes.
test-all: .venv/installed-dev peers
	$(PYTEST) -m slow $(ARGS)

# Other people's clients and servers, for tests/peers. Few of their modules are imported, so pip compiles none.
peers: .venv/peers/installed .venv/langgraph/installed .venv/npm/installed

# The export that docs/search.md describes, for one slow test. It installs PyTorch, so test-all does not ask for it.
multilingual-model: .venv/multilingual/model_quantized.onnx

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	export SKILLWARD_HOME=$$(mktemp -d) && trap 'rm -r "$$SKILLWARD_HOME"' EXIT && $(BIN)/skillward migrate \
		&& $(BIN)/python manage.py makemigrations --check --dry-run \
		&& $(BIN)/python manage.py spectacular --validate --fail-on-warn --file /dev/null

# Needs Node 22 on PATH.
conformance: .venv/installed-dev
	npm install --silent --no-save --prefix .venv/conformance @modelcontextprotocol/conformance@0.2.0-alpha.12
	MCP_CONFORMANCE=$(CURDIR)/.venv/conformance/node_modules/.bin/conformance $(BIN)/pytest tests/conformance

# In a venv of its own, since it needs another release of jsonschema-rs.
fuzz: .venv/installed-dev
	$(BIN)/python -m venv .venv/fuzz && .venv/fuzz/bin/python -m pip install -q --no-compile schemathesis==4.32.5
	SCHEMATHESIS=$(CURDIR)/.venv/fuzz/bin/schemathesis $(BIN)/pytest tests/gateway/test_fuzzing.py $(ARGS)

# All sides run on the same interpreter, and ContextForge needs 3.12 or 3.13.
bench: .venv/bench/installed .venv/contextforge/installed .venv/fastmcp/installed
	$(CONTEST) $(ARGS)
	$(CONTEST) --scaled $(ARGS)

# py-spy must be allowed to read another process's memory, which usually takes root.
profile: .venv/bench/installed
	.venv/bench/bin/python -m benchmarks.profiling $(ARGS)

bench-%: .venv/bench/installed
	.venv/bench/bin/python -m benchmarks.$* $(ARGS)

chaos: .venv/installed-dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

# Needs GNU gettext. Sentences that the source no longer has are compiled too, because stored rows may still hold them.
messages: .venv/installed-dev
	export SKILLWARD_HOME=$$(mktemp -d) && trap 'rm -r "$$SKILLWARD_HOME"' EXIT && $(BIN)/python manage.py makemessages \
		-l zh_Hans --no-location --no-wrap -i tests -i docs -i benchmarks -i build
	sed -i.bak '/^"POT-Creation-Date/d' $(CATALOG).po && rm $(CATALOG).po.bak
	msgattrib --clear-obsolete $(CATALOG).po | msgfmt --statistics -o $(CATALOG).mo -

lock:
	$(COMPILE) pyproject.toml -o requirements.txt
	$(COMPILE) pyproject.toml --extra semantic -c requirements.txt -o requirements-semantic.txt
	$(COMPILE) pyproject.toml --extra dev --extra semantic -c requirements-semantic.txt -o requirements-dev.txt
	$(COMPILE) $(PEERS)/peers.in -o $(PEERS)/peers.txt
	$(COMPILE) $(PEERS)/langgraph.in -o $(PEERS)/langgraph.txt
	cd $(PEERS) && npm install --silent --package-lock-only --omit-lockfile-registry-resolved

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Skillward needs Python 3.11+: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/python
	@echo "Installing the locked dependencies into .venv"
	@$(BIN)/python -m pip install -q -r requirements.txt
	@$(BIN)/python -m pip install -q --no-deps -e .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	@touch $@

.venv/peers/installed .venv/langgraph/installed: .venv/%/installed: $(PEERS)/%.txt | $(BIN)/python
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/python -m pip install -q --no-compile -r $<
	@touch $@

.venv/npm/installed: $(PEERS)/package.json $(PEERS)/package-lock.json | $(BIN)/python
	mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --silent --ignore-scripts
	@touch $@

.venv/multilingual/model_quantized.onnx: | $(BIN)/python
	$(BIN)/python -m venv --clear .venv/exporter
	.venv/exporter/bin/python -m pip install -q --no-compile torch==2.13.0 'optimum-onnx[onnxruntime]==0.1.0'
	.venv/exporter/bin/optimum-cli export onnx --task feature-extraction \
		--model sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 .venv/exporter/exported
	.venv/exporter/bin/optimum-cli onnxruntime quantize --avx2 --onnx_model .venv/exporter/exported -o $(@D)
	rm -r .venv/exporter

.venv/bench/installed: requirements-dev.txt pyproject.toml
	$(BENCH_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q -r requirements-dev.txt py-spy
	$(@D)/bin/python -m pip install -q --no-deps -e .
	@touch $@

.venv/contextforge/installed:
	$(BENCH_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q mcp-contextforge-gateway==1.1.0 'psycopg[binary]' hiredis
	@touch $@

.venv/fastmcp/installed:
	$(BENCH_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -q fastmcp==4.2.11 uvloop httptools
	@touch $@
