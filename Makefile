PYTHON ?= python3
BIN := .venv/bin
# For the benchmark peers that have no working build for $(PYTHON).
PEER_PYTHON ?= python3.14

.PHONY: demo demo-images test test-pretrained test-gpu lint docs conformance wheel-test benchmark

demo: .venv/has-plot
	$(BIN)/python examples/demo.py

demo-images: .venv/has-encoders
	$(BIN)/python examples/demo_images.py

test: .venv/has-test
	$(BIN)/pytest -q -n auto --dist loadfile

# The tests that download the default encoders.
test-pretrained: .venv/has-test .venv/has-encoders
	$(BIN)/pytest -q -m pretrained

# On a CUDA device if there is one. Otherwise Triton's interpreter runs the same kernels on the CPU.
test-gpu: .venv/has-test .venv/has-gpu
	TRITON_INTERPRET=$$($(BIN)/python -c "import torch; print(int(not torch.cuda.is_available()))") \
	$(BIN)/pytest -q -n auto --maxprocesses 2 tests/search/backends/gpu

lint: .venv/has-lint .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, as HTML in build/docs.
docs: .venv/has-docs
	rm -rf docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

# scikit-learn's own tests, run against our classes.
conformance: .venv/has-test
	$(BIN)/python -m tests.conformance

# The main job from a built wheel, installed outside the checkout with no extras.
wheel-test: $(BIN)/pip
	set -e; directory=$$(mktemp -d); trap 'rm -rf $$directory' EXIT; \
	$(BIN)/pip wheel -q --no-deps --wheel-dir $$directory .; \
	cp examples/demo.py $$directory; cd $$directory; $(PYTHON) -m venv venv; \
	venv/bin/pip install -q nearkin-*.whl; venv/bin/python demo.py

# The two OpenBLAS variables would slow the peers.
benchmark: .venv/has-benchmark .venv/peers/installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

# implicit builds from source, and would also build its unused GPU extension where nvcc exists.
.venv/has-benchmark: export IMPLICIT_DISABLE_CUDA := 1

.venv/peers/installed: benchmarks/peer-requirements.txt | $(BIN)/pip
	$(PEER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
