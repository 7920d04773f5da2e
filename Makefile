PYTHON ?= python3
PYTHON310 ?= python3.10
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
BIOME := $(BIN)/biome
LLAMA ?= .venv-llama/bin
FUZZ_SECONDS ?= 120
FUZZ_READERS ?= ir onnx pt2 pte tflite gguf safetensors

export OPENVINO_TELEMETRY_OPTOUT := 1
export NNCF_CI := 1

.PHONY: demo quick test lint bench pictures fuzz test-relay test-oldest test-firefox test-llama

demo: .venv/.demo
	$(BIN)/python samples/demo.py

quick: lint
	$(BIN)/python -m pytest -q -n 2 --quick

test: lint
	$(BIN)/python -m tests.install_browser
	$(BIN)/python -m pytest -n 2

lint: .venv/.test $(BIOME)
	$(BIOME) ci --error-on-warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# MODELS names IR files to measure in place of those that the benchmark builds.
bench: .venv/.test out/smollm2_stateful/float.xml $(LLAMA)/llama-quantize
	$(BIN)/python -m tests.install_browser
	PATH="$$PATH:$(abspath $(LLAMA))" $(BIN)/python -m benchmarks $(MODELS)

# Optimum pins its own PyTorch and OpenVINO, so it gets a venv of its own.
out/smollm2_stateful/float.xml:
	$(PYTHON) -m venv .venv-optimum
	.venv-optimum/bin/python $(PIP) optimum-intel
	.venv-optimum/bin/optimum-cli export openvino -m HuggingFaceTB/SmolLM2-135M-Instruct --weight-format fp16 $(@D)
	mv $(@D)/openvino_model.bin $(@D)/float.bin
	mv $(@D)/openvino_model.xml $@

pictures: .venv/.test
	$(BIN)/python -m tests.install_browser
	$(BIN)/python -m docs.draw_pictures

fuzz: .venv/.test
	$(BIN)/python $(PIP) atheris
	for reader in $(FUZZ_READERS); do $(BIN)/python -m tests.fuzz $$reader -max_total_time=$(FUZZ_SECONDS) || exit; done
	$(BIN)/python -m tests.fuzz.blame $(FUZZ_SECONDS)

test-llama: .venv/.test $(LLAMA)/llama-quantize
	PATH="$$PATH:$(abspath $(LLAMA))" $(BIN)/python -m pytest tests/llama

$(LLAMA)/llama-quantize:
	micromamba create --yes --quiet --prefix $(abspath $(LLAMA)/..) --channel conda-forge 'llama.cpp=*=cpu*'

# Needs Firefox on the PATH, such as Debian's firefox-esr.
test-firefox: .venv/.test
	test -d .venv-firefox || $(PYTHON) -m venv .venv-firefox
	.venv-firefox/bin/python $(PIP) marionette_driver pytest pytest-xdist -e .
	.venv-firefox/bin/python -m pytest --noconftest tests/firefox

# The last Relay that installs is in a vendor's build of TVM 0.16, for Python 3.10.
test-relay:
	test -d .venv-relay || $(PYTHON310) -m venv .venv-relay
	.venv-relay/bin/python $(PIP) hhb-tvm==3.2.3 graphviz tflite tqdm playwright pytest pytest-xdist -e .
	.venv-relay/bin/python -m pytest --noconftest tests/relay

# It installs neither torchao nor ExecuTorch, which the tests of blame on PyTorch import.
test-oldest: requirements-oldest.txt
	test -d .venv-oldest || $(PYTHON310) -m venv .venv-oldest
	.venv-oldest/bin/python $(PIP) -r requirements-oldest.txt -e .
	.venv-oldest/bin/python -m tests.install_browser
	.venv-oldest/bin/python -m pytest -n 2 -m "not newest" --ignore-glob="tests/accuracy/test_torch*"

$(BIOME): tests/install_biome.py | $(BIN)/python
	$(BIN)/python -m tests.install_biome

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) --upgrade pip

.venv/.demo: setup.cfg | $(BIN)/python
	$(BIN)/python $(PIP) -e ".[openvino,nncf]"
	touch $@

.venv/.test: setup.cfg requirements-test.txt | $(BIN)/python
	$(BIN)/python $(PIP) -r requirements-test.txt -e .
	touch $@
