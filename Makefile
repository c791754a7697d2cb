PYTHON ?= python$(shell cat .python-version)
PORT ?= 8080
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
APT := $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive apt-get -y -qq
# Debian's packages for `make test-servers`. Those from PyPI are in the extra `servers`.
SERVERS := ceph-mon ceph-osd radosgw postgresql redis-server
# Without cached bytecode, each process that a test starts compiles mr_dag again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-servers lint bench bench-wide airflow

demo: .venv/has-core
	$(BIN)/mr-dag run examples/word_count.py --param source=LICENSE --param output=out/demo
	@sort -k2,2nr out/demo/part-* | head -5

test: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist loadfile

test-slow: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist loadfile -m 'slow and not servers'

test-servers: .venv/has-servers .venv/azurite .venv-clouds/has-providers
	dpkg -s $(SERVERS) >/dev/null 2>&1 || { $(APT) update && $(APT) install --no-install-recommends $(SERVERS); }
	$(BIN)/pytest -q -m servers --fail-on-skip

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench .venv-daft/has-daft
	$(BIN)/python -m benchmarks.speed

bench-wide: .venv/has-bench .venv/has-airflow .venv-daft/has-daft
	$(BIN)/python -m benchmarks.speed --wide

airflow: .venv/has-airflow .venv/has-delta
	$(BIN)/python -m mr_dag.airflow.standalone --dags dags --home .airflow --port $(PORT)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/azurite: | $(BIN)/uv
	npm install --prefix $@ --ignore-scripts --no-audit --no-fund azurite@3.35.0

# Google's provider cannot be installed beside the versions in constraints.txt.
.venv-clouds/has-providers: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --exclude-newer 2027-01-01 -e '.[airflow,azure,gcs,s3]' \
		'apache-airflow-providers-amazon>=9.31' 'apache-airflow-providers-google>=22' \
		'apache-airflow-providers-microsoft-azure>=13.5'
	@touch $@

# Daft, a peer in the benchmarks, needs an older pyarrow than the one in constraints.txt.
.venv-daft/has-daft: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	{ grep -v ^pyarrow= constraints.txt; echo pyarrow==25.0.1; } > $(@D)/constraints.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) -c $(@D)/constraints.txt \
		-r pyproject.toml --extra delta --extra iceberg daft==0.7.26
	@touch $@

# One mark for each extra that is installed.
.venv/has-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e '$(if $(filter core,$*),.,.[$*])'
	@touch $@
