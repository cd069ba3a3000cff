# SPDX-License-Identifier: MIT
# The source archive and the packages; docs/internals/packaging.md describes the targets.

.PHONY: dist deb rpm image check-packages
ARCHIVE := $(O)/pmubroker-$(VERSION).tar.gz

dist:
	@packaging/make-dist $(ARCHIVE)

deb rpm: dist $(O)/events/VERSION
	@NOCHECK='$(NOCHECK)' packaging/make-$@ $(VERSION) $(ARCHIVE) $(O)/$@
	@packaging/make-events-package $@ $(O)/events $(O)/$@

IMAGE ?= localhost/pmubroker:$(VERSION)
image: $(O)/pmubrokerd $(O)/pmuctl
	@packaging/make-image $(O) '$(IMAGE)' $(O)/pmubroker-image.tar

check-packages: NOCHECK := 1
check-packages: deb rpm
	@packaging/check $(O)

# pmuctl and the tests link the archive, so nothing else would miss a call that the map leaves out.
.PHONY: check-exports
check: check-exports
check-exports:
	@for call in $$(sed -n 's/^PMUC_API [^(]*\(pmuc_[a-z0-9_]*\)(.*/\1/p' include/pmuclient.h); do \
		grep -q " $$call;" client/lib/libpmuclient.map || \
			{ echo "$$call is not exported; add it to client/lib/libpmuclient.map"; exit 1; }; \
	done
