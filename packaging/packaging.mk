# SPDX-License-Identifier: MIT
# The source archive and the packages; docs/packaging.md describes the targets.

.PHONY: dist deb rpm check-packages
ARCHIVE := $(O)/pmubroker-$(VERSION).tar.gz

dist:
	@packaging/make-dist $(ARCHIVE)

deb rpm: dist
	@NOCHECK='$(NOCHECK)' packaging/make-$@ $(VERSION) $(ARCHIVE) $(O)/$@

check-packages: NOCHECK := 1
check-packages: deb rpm
	@packaging/check $(O)
