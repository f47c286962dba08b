# The first interpreter of version 3.14 or later. PYENV_VERSION overrides `.python-version`, under
# which pyenv's shims fail for a user who has only 3.15.
PRINT_EXECUTABLE := -c 'import sys; assert sys.version_info >= (3, 14); print(sys.executable)'
PYTHON ?= $(shell exec 2> /dev/null; python3 $(PRINT_EXECUTABLE) \
	|| PYENV_VERSION=3.14 python3.14 $(PRINT_EXECUTABLE) \
	|| PYENV_VERSION=3.15 python3.15 $(PRINT_EXECUTABLE))
BIN := .venv/bin
WHEEL_PYTHON ?= $(BIN)/python
INSTALL := $(BIN)/python -m pip install --quiet --editable

.PHONY: demo docs test test-fast lint wheel-check

demo: .venv/.installed-base
	$(BIN)/shortlist demo

test: .venv/.installed-all
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-fast: .venv/.installed-all
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: .venv/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-base
	$(BIN)/python docs/generate_config_reference.py

wheel-check: .venv/.installed-all
	$(BIN)/python -m tests.support.installs wheel --python "$(WHEEL_PYTHON)"

# An existing environment is kept, with what the user installed in it, unless its Python is older.
.venv/.created:
	$(BIN)/python $(PRINT_EXECUTABLE) > /dev/null 2>&1 || \
		"$(or $(PYTHON),$(error Python 3.14 or later was not found: install it, or set PYTHON))" \
		-m venv --clear .venv
	touch $@

.venv/.installed-base: pyproject.toml .venv/.created
	$(INSTALL) .
	touch $@

.venv/.installed-all: pyproject.toml .venv/.created
	$(INSTALL) '.[dev,neural,ann,postgres,ray]'
	touch $@ .venv/.installed-base
