# `make run` and `make test` set everything up in .venv, with only Python 3.11+ and make, and without root.
PYTHON ?= python3
VENV ?= .venv
CHAT_ARGS ?=
PYTEST_ARGS ?=
VENDORS_ARGS ?=
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# A process for each core. Idle threads of NumPy's BLAS would spin on the others' cores.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
HAS_OPENCL := $(BIN)/python -c "import anycl, sys; sys.exit(anycl.devices()[0].kind == 'numpy')" 2>/dev/null

.PHONY: chat conformance exports language peers residuals run sentences test test-slow test-torch lint vendors clean
.NOTPARALLEL:

run: $(VENV)/.installed
	$(BIN)/anycl run examples/digits/digits.onnx examples/digits/seven.png --labels examples/digits/labels.txt

chat: $(VENV)/.installed-language
	$(BIN)/anycl chat hf:HuggingFaceTB/SmolLM2-135M-Instruct $(CHAT_ARGS)

sentences: $(VENV)/.installed-examples
	$(BIN)/python examples/rank_sentences.py

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

test-slow: $(VENV)/.installed-test
	$(PYTEST) -m slow $(PYTEST_ARGS)

# In an environment of its own, since PyTorch is large.
test-torch:
	PYTHON=$(PYTHON) .ci/torch

# Compiles real plans' kernels with the GPU vendors' compilers. It needs micromamba and Debian 12's apt-get.
vendors: $(VENV)/.installed-test
	$(BIN)/python -m tests.vendors $(VENDORS_ARGS)

residuals: $(VENV)/.installed-test
	$(BIN)/python -m tests.array.residuals

conformance: $(VENV)/.installed-test
	$(BIN)/python -m tests.onnx.conformance

language: $(VENV)/.installed-test $(VENV)/.installed-exports
	$(BIN)/python -m tests.language.against_transformers

exports: $(VENV)/.installed-test $(VENV)/.installed-exports
	$(BIN)/python -m tests.onnx.export_sweep $(EXPORTS_ARGS)

# optimum holds transformers back, so give this a VENV of its own.
peers: $(VENV)/.installed-peers
	$(BIN)/python -m tests.onnx.pipelines
	$(BIN)/python -m tests.onnxruntime.programs

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf build dist .venv

$(BIN)/pip:
	@$(PYTHON) -c "import sys; sys.exit('anycl needs Python 3.11 or later: try make PYTHON=python3.11' if sys.version_info < (3, 11) else 0)"
	@# Debian and Ubuntu ship Python without ensurepip; the system's pip can fill the environment there.
	@$(PYTHON) -m venv $(VENV) >/dev/null 2>&1 \
		|| { $(PYTHON) -m venv --without-pip $(VENV) && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; } \
		|| { echo "$(PYTHON) has neither ensurepip nor pip: install python3-venv or python3-pip" >&2; exit 1; }

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	@echo "Installing anycl in $(VENV)"
	@$(INSTALL) --editable .
	@$(HAS_OPENCL) || { echo "No OpenCL device: installing the cpu extra"; $(INSTALL) --editable ".[cpu]" \
		|| echo "The cpu extra did not install, so anycl will run on NumPy"; }
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	@echo "Installing the $* extra"
	@$(INSTALL) --editable ".[$*]"
	@touch $@
