# SPDX-License-Identifier: MIT
# The formatter and the linters; docs/development.md describes the targets.

.PHONY: format lint lint-format lint-shell lint-links lint-layers lint-deadlines lint-man lint-tidy
CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy

LINT_DIRS := $(wildcard .ci client daemon etc include packaging proto quickstart tests)
C_FILES := $(sort $(shell find $(LINT_DIRS) -name '*.[ch]' -o -name '*.cc'))
SCRIPTS = $(shell find $(LINT_DIRS) -type f -exec \
	awk '/^.!.*[\/ ](ba)?sh$$/ { print FILENAME } { nextfile }' {} +)
# The guest's PMU model compiles only inside QEMU's tree.
TIDY_STAMPS := $(patsubst %.c,$(O)/tidy/%.ok,$(filter-out tests/guest/%,$(filter %.c,$(C_FILES))))

format:
	$(CLANG_FORMAT) -i $(C_FILES)

lint: | $(AFTER_DEPS)
	@$(MAKE) --no-print-directory --keep-going --output-sync \
		$(if $(findstring -j,$(MAKEFLAGS)),,-j$$(nproc)) \
		lint-format lint-shell lint-links lint-layers lint-deadlines lint-man lint-tidy

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

lint-shell:
	shellcheck $(SCRIPTS) etc/completion/pmuctl.bash

lint-links:
	@tests/links README.md CHANGELOG.md docs/*.md docs/*/*.md
	@grep -rhoIE 'docs/[a-z/]+\.md' $(LINT_DIRS) | sort -u | while read -r page; do \
		test -e "$$page" || { echo "a comment or message names $$page, which is gone" >&2; exit 1; }; \
	done

lint-layers:
	@tests/layers

lint-deadlines:
	@! grep -rnE --include='*.[ch]' '\.timeout *=' tests || \
		{ echo "Criterion's time limit leaks in its runner: use tests/support/deadline.h" >&2; exit 1; }

lint-man:
	mandoc -Tlint -Wwarning docs/man/*.[1358]

lint-tidy: $(TIDY_STAMPS)

# How many states of each function the analyser explores; its own default takes five times as long.
TIDY_NODES ?= 15000
TIDY_DEPTH = -Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES)
TIDY_FLAGS = $(BASE_CPPFLAGS) $(CPPFLAGS)
$(O)/tidy/%.bpf.ok: TIDY_FLAGS = -target bpf $(BPF_CPPFLAGS)

# clang-tidy counts the warnings that it hid in system headers; its log matters only on failure.
$(O)/tidy/%.ok: %.c $(filter %.h,$(C_FILES)) .clang-tidy $(wildcard tests/.clang-tidy) | $(AFTER_DEPS)
	@mkdir -p $(@D)
	@$(CLANG_TIDY) --quiet $< -- -std=gnu11 $(TIDY_FLAGS) $(TIDY_DEPTH) >$@.log 2>&1 || \
		{ cat $@.log; exit 1; }
	@mv $@.log $@
