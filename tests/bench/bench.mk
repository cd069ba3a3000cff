# SPDX-License-Identifier: MIT
# The benchmarks; docs/development.md describes the targets.

.PHONY: bench bench-accuracy bench-cgroups bench-problems bench-overhead bench-record bench-footprint
.PHONY: bench-containers bench-attach bench-run bench-restart
BENCH := $(O)/tests/bench

# ---- Speed ----

$(BENCH)/speed: $(call objects,$(wildcard tests/bench/speed/*.c)) $(O)/obj/daemon.a $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lpapi -lm -pthread

$(BENCH)/proxied: $(call objects,tests/bench/proxied.c) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

# BENCHMARKS names some of stat, reads, reserve, slowdown, crowd, arbiter, churn, restart,
# baseline and build. Without it, bench-run's benchmark follows them, even after a miss.
bench: all $(BENCH)/speed $(BENCH)/proxied
	@$(BENCH)/speed $(O) $(BENCHMARKS); status=$$?; \
		$(if $(BENCHMARKS),,tests/bench/run $(O) &&) exit $$status

bench-run: all $(BENCH)/proxied
	@tests/bench/run $(O)

# The default baseline is the last daemon that saved no state.
BASELINE_REVISION := 6e4f18a
bench-restart: all $(BENCH)/speed
	@BASELINE=$${BASELINE:-$(BASELINE_REVISION)} tests/bench/restart $(O)

# ---- Accuracy; the top of tests/bench/accuracy lists the settings ----

BENCH_PATTERN := tests/bench/pattern.c

$(BENCH)/measure: $(call objects,tests/bench/measure.c $(BENCH_PATTERN)) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lm

# Static, so that little runs before the first phase.
$(BENCH)/phased $(BENCH)/watched: $(BENCH)/%: tests/bench/%.c $(BENCH_PATTERN) \
		$(wildcard tests/bench/*.h) tests/programs/workload.h tests/unit/dice.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(BASE_CPPFLAGS) $(TEST_WARNINGS) -static -o $@ $(filter %.c,$^) -lm

bench-accuracy: all $(BENCH)/measure $(BENCH)/watched
	@tests/bench/accuracy $(O)

# ---- Single questions ----

$(BENCH)/cgroups: $(call objects,tests/bench/cgroups.c) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ -lm

bench-cgroups: all $(BENCH)/cgroups
	@$(BENCH)/cgroups $(O)/pmubrokerd $(ROUNDS)

$(BENCH)/containers: $(call objects,tests/bench/containers.c)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

bench-containers: all $(BENCH)/containers
	@$(BENCH)/containers $(O) $(BENCH_SECONDS)

$(BENCH)/troubled: $(call objects,tests/bench/troubled.c) $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

bench-problems: all $(BENCH)/troubled
	@tests/bench/problems $(O)

bench-overhead: all $(O)/tests/programs/hitter
	tests/bench/overhead $(O)

$(BENCH)/loaded $(BENCH)/server: $(BENCH)/%: tests/bench/%.c
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 $(BASE_CPPFLAGS) $(TEST_WARNINGS) -o $@ $< -pthread

bench-record: all $(BENCH)/loaded
	@tests/bench/record $(O)

bench-attach: all $(BENCH)/server
	@tests/bench/attach $(O)

.PHONY: bench-instructions
bench-instructions:
	@tests/bench/instructions

bench-footprint:
	tests/bench/footprint
