# make book [DATA=breast] [QUICK=1] [OUT=folder]   execute the chapters and build the pages
#           [REPOSITORY=address on GitHub]         with buttons that open Colab
# make wheel                                       the package, in dist/
# make check                                       the quick tests, without the book
# make test [THOROUGH=1]                           the chapters in reduced form, then the tests
# make lint                                        ruff and mypy

PYTHON ?= python3
DATA = phantom
QUICK =
OUT = book/_build
REPOSITORY =
THOROUGH =

BIN = $(CURDIR)/.venv/bin
TEST_FOLDER = $(CURDIR)/build/test

.PHONY: book wheel check test lint

book: .venv/.installed
	"$(BIN)/python" book/build.py --data "$(DATA)" --out "$(OUT)" $(if $(filter 1,$(QUICK)),--quick) \
		$(if $(REPOSITORY),--repository "$(REPOSITORY)")

wheel:
	rm -rf build/lib dist
	$(PYTHON) -m pip wheel --no-deps --wheel-dir dist .

check: .venv/.installed
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses 2 --dist loadfile \
		-m "not (slow or browser or real_data or thorough)"

# The chapters run once, under nbmake, and the tests read the pages made from that run.
# A failing chapter fails the target, but only after the other tests have had their turn.
# The files run in their own order, which starts the book's few long tests first.
test: .venv/.installed
	rm -rf "$(TEST_FOLDER)" && mkdir -p "$(TEST_FOLDER)/empty"
	cd "$(TEST_FOLDER)/empty" || exit; \
	export CBMLIB_CACHE="$(TEST_FOLDER)/cache"; \
	"$(BIN)/python" "$(CURDIR)/book/build.py" --quick --out ..; \
	built=$$?; \
	CBMLIB_TEST_CACHE="$$CBMLIB_CACHE" CBMLIB_BOOK_HTML="$(TEST_FOLDER)/html" OMP_NUM_THREADS=1 \
		"$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder "$(CURDIR)/tests" \
		--durations 15 $(if $(filter 1,$(THOROUGH)),,-m "not thorough") \
		&& exit $$built

lint: .venv/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" cbmlib

.venv/.installed: requirements.txt pyproject.toml
	@test -x .venv/bin/pip || $(PYTHON) -c 'import sys; (3, 11, 4) <= sys.version_info < (3, 15) or \
		sys.exit("The pinned libraries need Python 3.11.4 to 3.14. Name one, as in: make PYTHON=python3.12")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --requirement requirements.txt --editable .
	touch $@
