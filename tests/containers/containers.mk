# SPDX-License-Identifier: MIT
# Runs against real runtimes, Kubernetes and Prometheus; docs/internals/testing.md describes them.

.PHONY: check-containers check-containers-guest bench-fleet
$(O)/tests/label: $(O)/obj/tests/containers/label.o $(O)/libpmuclient.a
	@mkdir -p $(@D)
	$(LINK) -o $@ $^

check-containers: image $(O)/tests/label
	tests/containers/scratch $(O) runtimes
	tests/containers/scratch $(O) cluster

check-containers-guest: image $(O)/tests/label
	tests/containers/guest $(O)

bench-fleet: image $(O)/tests/label
	@tests/containers/scratch $(O) fleet
