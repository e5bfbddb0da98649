# Every target gets the interpreter of .python-version and its packages by itself, through uv.
PYTHON_VERSION := $(shell cat .python-version)
LOCAL_UV = .tools/bin/uv
UV := $(shell command -v uv || echo $(LOCAL_UV))
VENV ?= .venv
BIN = $(VENV)/bin
INSTALLED = $(VENV)/installed
NODE_INSTALLED = node_modules/.package-lock.json

.PHONY: demo test test-slow gate lint install environment interpreter pins clean

demo: $(INSTALLED)
	rm -rf demo
	$(BIN)/medseg phantom hand -n 1 --seed 1 -o demo/atlas
	$(BIN)/medseg phantom hand -n 11 -o demo/truth
	$(BIN)/medseg transfer --atlas demo/atlas demo/truth/images -o demo/result
	$(BIN)/medseg evaluate score demo/result demo/truth --report --verbose
	$(BIN)/medseg view demo/result/cases/hand-001.h5 -o demo/overlay.png
	@echo "Look at demo/overlay.png, and open demo/result/report.html in a browser."

test: $(INSTALLED) $(NODE_INSTALLED)
	npm test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -ra

test-slow: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile tests/results/test_stateful*.py --stateful-examples 300

gate: $(INSTALLED)
	$(BIN)/python benchmarks/gate.py --tables short --check

lint: $(INSTALLED) $(NODE_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run lint

# For users: the command `medseg` in ~/.local/bin, in an environment of its own. Example: make install EXTRAS=cluster
install: interpreter
	$(UV) tool install --quiet --reinstall --python $(PYTHON_VERSION) '.$(if $(EXTRAS),[$(EXTRAS)])'

environment: $(INSTALLED)

interpreter: $(UV)
	@$(UV) python find --no-project $(PYTHON_VERSION) >/dev/null 2>&1 \
		|| $(UV) python install --no-bin $(PYTHON_VERSION) 2>/dev/null \
		|| { echo "Python $(PYTHON_VERSION) was not found or downloaded: install python$(PYTHON_VERSION)." >&2; exit 1; }

# Moves requirements-dev.txt to the latest release of every library.
pins: interpreter
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate --python $(PYTHON_VERSION) \
		pyproject.toml --output-file requirements-dev.txt

# GCO is built from source. If that fails, only its two optimisers are lost.
$(INSTALLED): setup.cfg pyproject.toml requirements-dev.txt .python-version | interpreter
	$(UV) venv --quiet --clear --python $(PYTHON_VERSION) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode -c requirements-dev.txt --editable '.[cluster,dev]'
	$(UV) pip install --quiet --python $(VENV) -c requirements-dev.txt gco-wrapper \
		|| echo "GCO did not build: the optimisers 'expansion' and 'swap' are unavailable."
	touch $@

$(NODE_INSTALLED): package.json package-lock.json
	@command -v npm >/dev/null || { echo "npm was not found: install Node.js 26." >&2; exit 1; }
	npm ci --no-audit --no-fund

$(LOCAL_UV):
	@python3 -m pip install --quiet --disable-pip-version-check --target .tools uv 2>/dev/null \
		|| { python3 -m venv .tools && .tools/bin/pip install --quiet uv; } >/dev/null 2>&1 \
		|| { echo "uv could not be installed with python3: install uv, or python3 with pip." >&2; exit 1; }

clean:
	rm -rf $(VENV) .tools node_modules demo build dist src/*.egg-info
