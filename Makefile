# Every target does its own set-up, inside this folder. It needs python3 and make; the clients' also node and go.

PYTHON ?= python3
# Most tests wait on other processes, so more workers than cores pay off.
TEST_WORKERS ?= 4
# The commit of the last release, whose API the proto must not break. Empty until there is one.
RELEASED_COMMIT :=

UV_VERSION := 0.14.0
UV := .tools/uv-$(UV_VERSION)/bin/uv
BIN := .venv/bin
VENV := .venv/.installed
GENERATOR := .tools/generator/.installed
NODE_MODULES := clients/typescript/node_modules/.installed
STATICCHECK := .tools/go/staticcheck-0.8.2/staticcheck
GRPCURL := .tools/go/grpcurl-1.9.4/grpcurl
GO_SOURCES := clients/go tests/conformance examples/three_languages
BIOME := clients/typescript/node_modules/.bin/biome check
TYPED := $(wildcard server/turnkeeper_server clients/python/turnkeeper migrations bench faults scripts examples)
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: help setup run test jaeger lint format bench faults runtimes generate lock lint-clients node go chromium
.DELETE_ON_ERROR:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

setup: $(VENV) ## Install Turnkeeper and the development tools in .venv

run: $(VENV) ## Start a server; pass options in ARGS
	@exec $(BIN)/turnkeeper serve $(ARGS)

test: lint jaeger chromium $(GRPCURL) ## Run every check and test; pass pytest's options in ARGS
	$(BIN)/pytest -n $(TEST_WORKERS) $(ARGS)

jaeger: $(VENV) ## Build the Jaeger that the tests of traces run; once for each machine, with Go
	@$(BIN)/python -m scripts.build_jaeger

lint: $(VENV) $(GENERATOR) lint-clients ## Check style, types, imports, the proto and the generated code
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy $(TYPED)
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(if $(RELEASED_COMMIT),$(BIN)/buf breaking --against '.git#ref=$(RELEASED_COMMIT)')
	.tools/generator/bin/python -m scripts.generate --check
	$(BIN)/python -m scripts.generate_events --check
	$(BIN)/python -m scripts.api_page --check

lint-clients: $(VENV) $(NODE_MODULES) $(STATICCHECK) | go
	$(BIOME) --error-on-warnings
	cd clients/typescript && node_modules/.bin/tsc --noEmit
	! gofmt -l $(GO_SOURCES) | grep .
	cd clients/go && go vet ./... && ../../$(STATICCHECK) ./...
	$(BIN)/python -m scripts.generate_clients --check

format: $(VENV) $(NODE_MODULES) | go ## Format the code and the proto
	$(BIOME) --write
	gofmt -w $(GO_SOURCES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/buf format --write

bench: $(VENV) ## Run the benchmark; pass options in ARGS
	$(BIN)/python -m bench $(ARGS)

faults: $(VENV) ## Run the fault suite; ARGS="--faults 1000" makes it long
	@$(BIN)/python -m faults $(ARGS)

runtimes: $(VENV) ## Test the adapters in the real QwenPaw and OpenClaw; pass pytest's options in ARGS
	$(BIN)/python -m runtimes $(ARGS)

generate: $(VENV) $(GENERATOR) $(NODE_MODULES) | go ## Write each language's messages, and docs/api.md, from the proto
	.tools/generator/bin/python -m scripts.generate
	$(BIN)/python -m scripts.generate_events
	$(BIN)/python -m scripts.generate_clients
	$(BIN)/python -m scripts.api_page

lock: $(UV) ## Pin and install new dependencies; ARGS=--upgrade also moves the old pins
	$(COMPILE) pyproject.toml --all-extras --group dev --output-file requirements/dev.txt $(ARGS)
	$(COMPILE) requirements/generate.in --output-file requirements/generate.txt $(ARGS)
	@$(MAKE) --no-print-directory setup

# The console's tests drive the machine's own Chromium, and say that they are skipped where it has none.
chromium:
	@$(PYTHON) scripts/chromium.py

# Some systems have pip but no venv, and some the reverse.
$(UV):
	$(PYTHON) -m pip install --quiet --target .tools/uv-$(UV_VERSION) uv==$(UV_VERSION) || { \
	  $(PYTHON) -m venv .tools/uv-$(UV_VERSION) && $(@D)/pip install --quiet uv==$(UV_VERSION); }
	ln -sf uv-$(UV_VERSION)/bin/uv .tools/uv

$(VENV): pyproject.toml requirements/dev.txt | $(UV)
	test -x $(BIN)/python || $(UV) venv --quiet --clear --python '>=3.11' .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirements requirements/dev.txt --editable .
	@touch $@

# The pinned generator has no wheels for later Pythons. uv fetches one that fits if there is none.
$(GENERATOR): requirements/generate.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python '>=3.11,<3.13' $(@D)
	$(UV) pip sync --quiet --python $(@D) $<
	@touch $@

node:
	@command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' || { \
	  echo 'The TypeScript client needs Node.js 20 or later, with npm, on PATH: see https://nodejs.org' >&2; exit 1; }

go:
	@command -v go >/dev/null || { echo 'The Go client needs Go 1.26 or later on PATH: see https://go.dev/dl' >&2; exit 1; }

$(NODE_MODULES): clients/typescript/package-lock.json | node
	cd clients/typescript && npm ci --loglevel=error --no-audit --no-fund --ignore-scripts
	@touch $@

$(STATICCHECK): | go
	GOBIN="$(CURDIR)/$(@D)" go install honnef.co/go/tools/cmd/staticcheck@v$(lastword $(subst -, ,$(@D)))

$(GRPCURL): | go
	GOBIN="$(CURDIR)/$(@D)" go install github.com/fullstorydev/grpcurl/cmd/grpcurl@v$(lastword $(subst -, ,$(@D)))
