# Every target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

LOCAL_DATA := $(abspath $(wildcard ../shared/data))
ifneq ($(LOCAL_DATA),)
export STEERSMAN_TEST_DATA ?= $(LOCAL_DATA)
endif

.PHONY: run site test test-all lint bench
.NOTPARALLEL:

run: .venv/installed-core
	$(BIN)/steersman train

site: .venv/installed-core
	$(BIN)/steersman site --out site --manual .

unexport PYTHONDONTWRITEBYTECODE

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not heavy"

test-all: test .venv/installed-heavy
	$(BIN)/pytest -n 2 --dist loadfile -m heavy

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DOPAMINE is a checkout of its repository, since its wheel has no gin files. RACES may name some of the races.
DOPAMINE ?= $(STEERSMAN_TEST_DATA)/dopamine/gin
bench: .venv/installed-bench .peers/installed
	$(BIN)/python -m benchmarks.side_by_side --peers .peers/bin/python --dopamine "$(DOPAMINE)" $(RACES)

.peers/installed: benchmarks/side_by_side/peers.txt constraints.txt
	$(PYTHON) -m venv .peers
	grep --invert-match '^h5py' constraints.txt > .peers/constraints.txt  # TensorFlow needs an older one
	.peers/bin/python -m pip install --quiet --disable-pip-version-check --constraint .peers/constraints.txt --requirement $<
	.peers/bin/python -m pip install --quiet --disable-pip-version-check --no-deps dopamine-rl==4.1.2
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-core: EXTRAS :=
.venv/installed-dev: EXTRAS := [dev,dopamine,study]
.venv/installed-bench: EXTRAS := [atari,dopamine]
.venv/installed-heavy: EXTRAS := [dev,dopamine,study,atari,badger,bench,box2d,browser,dask,dmc,elegant,epics,matlab,minatar,mujoco,onnx,panel,pva,pyat,pysc,references,slurm,tango,torch,trackers,video,xopt,xsuite]
.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".$(EXTRAS)"
	touch $@
