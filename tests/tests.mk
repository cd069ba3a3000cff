# SPDX-License-Identifier: MIT
# Tests, the demo and the examples; docs/development.md describes the targets.

# Criterion's options, such as TESTFLAGS="--filter 'fork_leak/*'".
TESTFLAGS ?=

# Criterion's macros are slow to optimise and to describe.
TEST_CFLAGS ?= -O1 -g1
TEST_WARNINGS := -Wall -Wextra
UNIT_OBJS := $(call objects,$(wildcard tests/unit/*.c))
SYSTEM_OBJS := $(call objects,$(wildcard tests/system/*.c tests/support/*.c))
CONFORMANCE_OBJS := $(call objects,$(wildcard tests/conformance/*.c))
DEMO_OBJS := $(call objects,$(wildcard client/examples/demo*.c))
EXAMPLES := $(patsubst client/%.c,$(O)/%,$(filter-out client/examples/demo%,$(wildcard client/examples/*.c)))
WORKLOADS := $(patsubst %.c,$(O)/%,$(wildcard tests/programs/*.c)) $(O)/tests/programs/trap.so

# ---- Dependencies ----

.PHONY: deps
deps:
	@packaging/install-deps build $(if $(filter lint% format,$(MAKECMDGOALS)),lint) \
		$(if $(filter %fuzz fuzzers,$(MAKECMDGOALS)),fuzz)

# So that `make -j deps check` installs the compiler before it calls it.
AFTER_DEPS := $(filter deps,$(MAKECMDGOALS))
$(LIB_OBJS) $(CLI_OBJS) $(DAEMON_OBJS) $(O)/obj/daemon/main.o $(UNIT_OBJS) $(SYSTEM_OBJS) \
	$(CONFORMANCE_OBJS) $(DEMO_OBJS) $(WORKLOADS) $(BPF_OBJS) $(SLURM_OBJS) \
	format lint-format lint-shell check-guest: | $(AFTER_DEPS)

# ---- The demo ----

.PHONY: demo
$(O)/demo: $(DEMO_OBJS) $(O)/libpmuclient.a
	$(LINK) -o $@ $^ -lm -pthread

demo: $(O)/demo $(O)/pmubrokerd
	@$(O)/demo $(O)/pmubrokerd

# ---- The examples, which see only the public header ----

$(O)/examples/%: client/examples/%.c include/pmuclient.h $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -std=gnu11 -Iinclude $(CPPFLAGS) $(WARNINGS) -o $@ $< $(O)/libpmuclient.a

# Where there is a C++ compiler for the same machine as the C one.
ifeq ($(shell $(CXX) -dumpmachine 2>/dev/null),$(shell $(CC) -dumpmachine 2>/dev/null))
EXAMPLES += $(O)/examples/cplusplus
endif
$(O)/examples/cplusplus: tests/programs/cplusplus.cc include/pmuclient.h $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -Iinclude -Wall -Wpedantic -Wshadow $(if $(WERROR),-Werror) -c -o $@.o $<
	$(LINK) -o $@ $@.o $(O)/libpmuclient.a

# ---- Building the tests ----

.PHONY: system-suite guest-suite report-suite
$(O)/obj/tests/%.o: tests/%.c
	@mkdir -p $(@D)
	$(COMPILE) $(TEST_CFLAGS) $(TEST_WARNINGS) -c -o $@ $<

# tests/unit/heap.c stands in front of these, to count them and make them fail.
HEAP_CALLS := malloc calloc realloc reallocarray strdup strndup asprintf __asprintf_chk free

# These parts of Slurm's plug-in need none of Slurm's headers.
SLURM_UNITS := $(call objects,$(addprefix client/slurm/,job_cgroups.c options.c reason.c))

$(O)/tests/unit: $(UNIT_OBJS) $(SLURM_UNITS) $(O)/obj/daemon.a $(O)/obj/cli.a $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) $(HEAP_CALLS:%=-Wl,--wrap=%) -Wl,--wrap=epoll_ctl -o $@ $^ -lcriterion $(DAEMON_LIBS) -lpfm -lelf

# The assembler includes it.
$(O)/obj/tests/support/recording.o: tests/compat/v1.conversation

$(O)/tests/system: $(SYSTEM_OBJS) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lcriterion -ljansson -lm -pthread

# One set of tests, linked with a rig for the simulator or for the guest's kernel.
$(O)/tests/conformance-sim $(O)/tests/conformance-linux: $(O)/tests/conformance-%: \
		$(O)/obj/tests/conformance/rig-%.o \
		$(filter-out %/actor.o %/agreement.o %/rig-sim.o %/rig-linux.o,$(CONFORMANCE_OBJS)) $(O)/obj/daemon.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) -lcriterion $(DAEMON_LIBS)

# These need a real kernel.
$(O)/tests/conformance-linux: $(O)/obj/tests/unit/bpf-counter.o $(O)/obj/tests/conformance/agreement.o

$(O)/tests/actor: $(O)/obj/tests/conformance/actor.o
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

# Workloads are measured, so they take neither the sanitizers nor the caller's CFLAGS.
WORKLOAD_FLAGS := -pthread
$(O)/tests/programs/tiny: WORKLOAD_FLAGS := -static -nostdlib -fno-stack-protector
$(O)/tests/programs/opener: WORKLOAD_FLAGS := -static-pie -fPIE
$(O)/tests/programs/nested: WORKLOAD_FLAGS := -g
$(O)/tests/programs/uneven: WORKLOAD_FLAGS := -fno-omit-frame-pointer -fno-optimize-sibling-calls
$(O)/tests/programs/%: tests/programs/%.c $(wildcard tests/programs/*.h)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(BASE_CPPFLAGS) $(TEST_WARNINGS) $(WORKLOAD_FLAGS) -o $@ $<

$(O)/tests/programs/trap.so: tests/preload/trap.c tests/preload/trap.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(BASE_CPPFLAGS) $(TEST_WARNINGS) -shared -fPIC -o $@ $< -ldl

# Shipped files that the system tests read, copied so that the guest has them too.
$(O)/tests/prometheus: $(wildcard etc/prometheus/*.yml tests/system/*.yml)
$(O)/tests/recipes: $(wildcard etc/recipes/*)
$(O)/tests/machines: $(wildcard tests/guest/machines/*)
$(O)/tests/prometheus $(O)/tests/recipes $(O)/tests/machines:
	@rm -rf $@ && mkdir -p $@ && cp $^ $@

system-suite: all $(O)/tests/system $(O)/demo $(WORKLOADS) $(EXAMPLES) $(O)/tests/prometheus \
	$(O)/tests/recipes

guest-suite: system-suite $(O)/tests/conformance-linux $(O)/tests/actor $(O)/tests/machines

# The words that a failure's message may have in the report on a physical PMU.
$(O)/tests/report-words: tests/hardware/words $(wildcard tests/system/*.c tests/conformance/*.c)
	@mkdir -p $(@D)
	tests/hardware/words >$@.tmp && mv $@.tmp $@

report-suite: all $(addprefix $(O)/tests/,system conformance-linux actor report-words) $(WORKLOADS)

# ---- Running the tests ----

.PHONY: check check-unit check-property check-conformance check-system check-guest check-compat \
	check-guest-x86 check-guest-all abi-baseline state-baseline check-service-files check-systemd check-tools \
	check-events check-report check-report-guest

# Criterion ignores the exit status of a test that has passed, so a leak has to abort.
export ASAN_OPTIONS ?= abort_on_error=1
export UBSAN_OPTIONS ?= abort_on_error=1:print_stacktrace=1

RUN_UNIT = $(O)/tests/unit $(TESTFLAGS)
# Counters belong to the whole machine, so system tests run one at a time.
SYSTEM_FLAGS = --jobs 1 --verbose $(TESTFLAGS)

define RUN_COMPAT
tests/compat/man-pages $(O)
tests/compat/completion $(O)
tests/compat/state-order check
CC='$(CC)' tests/compat/abi check $(O)
endef

check: $(O)/tests/unit system-suite $(O)/tests/conformance-sim check-service-files check-report
	$(RUN_UNIT)
	$(RUN_COMPAT)
	$(O)/tests/conformance-sim $(TESTFLAGS)
	$(O)/tests/system $(SYSTEM_FLAGS)

check-unit: $(O)/tests/unit
	$(RUN_UNIT)

# The property test, at length.
check-property: $(O)/tests/unit
	PROPERTY_STEPS=$${PROPERTY_STEPS:-1000000} $(O)/tests/unit --filter '@(property|random|crashes)/*'

check-conformance: $(O)/tests/conformance-sim
	$< $(TESTFLAGS)

check-system: system-suite
	$(O)/tests/system $(SYSTEM_FLAGS)

check-guest:
	tests/guest/suite $(SYSTEM_FLAGS)

# What only x86 can show, on one Intel, the hybrid and one AMD personality.
check-guest-x86:
	@status=0; for model in icelake alderlake zen3; do echo "==== $$model"; \
		GUEST_MODEL=$$model tests/guest/suite --filter '@(x86_*|branch_stack|rivals)/*' $(SYSTEM_FLAGS) || \
		status=1; done; exit $$status

check-guest-all:
	tests/guest/all $(SYSTEM_FLAGS)

check-compat: $(O)/tests/unit system-suite
	$(RUN_COMPAT)
	$(O)/tests/unit --filter 'compat/*'
	$(O)/tests/system --jobs 1 --filter 'compat/*'

abi-baseline: $(O)/libpmuclient.so
	CC='$(CC)' tests/compat/abi record $(O)

# Records the saved state's format under the present STATE_VERSION. This needs root.
state-baseline: $(O)/tests/unit system-suite
	tests/compat/record-state $(O)

check-report: $(O)/tests/report-words
	@tests/hardware/check $<

check-report-guest:
	tests/hardware/guest

check-service-files: all
	@tests/service/analyze $(O)

check-systemd: NOCHECK := 1
check-systemd: deb rpm
	tests/service/run
	tests/service/packages $(O)

# The real event tables. With PERF=FILE, the x86 guests also compare each attr with that perf's.
check-events: all $(O)/events/VERSION
	tests/events/check $(O)
	tests/events/metrics $(O)
	$(if $(PERF),GUEST_EVENTS=$(O)/events tests/events/against-perf $(PERF))

.PHONY: check-stat-cases
check-stat-cases:
	tests/perf-cases/stat

.PHONY: check-slurm
check-slurm:
	tests/slurm/run

check-tools:
	tests/tools/run

# ---- Coverage ----

.PHONY: coverage
COVERAGE := $(O)/coverage
coverage:
	@$(MAKE) --no-print-directory O=$(COVERAGE) \
		CFLAGS='-O0 -fprofile-arcs -ftest-coverage -fprofile-update=prefer-atomic' \
		TEST_CFLAGS='-fno-profile-arcs -fno-test-coverage' \
		$(COVERAGE)/tests/unit $(COVERAGE)/tests/conformance-sim system-suite
	@tests/coverage reset $(COVERAGE)
	@status=0; \
	$(COVERAGE)/tests/unit $(TESTFLAGS) || status=1; \
	$(COVERAGE)/tests/conformance-sim $(TESTFLAGS) || status=1; \
	$(COVERAGE)/tests/system $(SYSTEM_FLAGS) || status=1; \
	tests/coverage report $(COVERAGE) && exit $$status

# ---- The soak ----

.PHONY: soak soak-guest soak-scenarios soak-suite soak-restart soak-restart-guest
$(O)/tests/soak: $(call objects,$(wildcard tests/soak/*.c tests/support/*.c)) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lcriterion -ljansson -lm -pthread

soak-suite: all $(O)/tests/soak $(WORKLOADS)

# The random scenarios, at length.
soak-scenarios: system-suite
	SCENARIOS=$${SCENARIOS:-10000} $(O)/tests/system --verbose --filter 'scenarios/*'

soak: soak-suite
	$(O)/tests/soak --verbose
	@$(MAKE) --no-print-directory soak-scenarios

soak-guest:
	tests/soak/guest

# The suite also kills the serving process at every system call, not only at some.
soak-restart: system-suite
	RESTARTS=$${RESTARTS:-1000} RESTART_STRIDE=1 $(O)/tests/system --jobs 1 --verbose --filter 'restart/*'

soak-restart-guest:
	tests/soak/restart-guest

# ---- Fuzzing ----

.PHONY: fuzz check-fuzz fuzzers
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZERS ?= wire stream requests events config attr state holds metrics history

# Fuzzers need their own compiler and flags, and so a build directory of their own.
fuzzers: | $(AFTER_DEPS)
	@$(MAKE) --no-print-directory O=$(O)/fuzz CC=$(FUZZ_CC) WERROR= \
		CFLAGS='-O1 -g -fsanitize-coverage-ignorelist=tests/fuzz/uncovered' \
		SANITIZE=fuzzer-no-link,address,undefined $(FUZZERS:%=$(O)/fuzz/fuzz-%)

$(O)/fuzz-requests: $(call objects,tests/fuzz/site.c)
$(O)/fuzz-requests: FUZZ_LDFLAGS := -Wl,--wrap=getsockopt
$(O)/fuzz-attr: $(call objects,client/cli/run/attr.c)
$(O)/fuzz-state: $(call objects,$(addprefix tests/unit/,heap.c recorded-state.c sim-facts.c))
$(O)/fuzz-state: FUZZ_LDFLAGS := $(HEAP_CALLS:%=-Wl,--wrap=%) -Wl,--wrap=epoll_ctl
.SECONDARY: $(call objects,$(wildcard tests/fuzz/*.c))
$(O)/fuzz-%: $(O)/obj/tests/fuzz/%.o $(O)/obj/daemon.a
	$(LINK) -fsanitize=fuzzer $(FUZZ_LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(DAEMON_LIBS)

fuzz: fuzzers
	@tests/fuzz/run $(O)/fuzz $(FUZZ_SECONDS) $(FUZZERS)

check-fuzz: fuzzers
	@tests/fuzz/run $(O)/fuzz seeded $(FUZZERS)
