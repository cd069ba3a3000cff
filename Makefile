# SPDX-License-Identifier: MIT
VERSION := 0.1.0
SOVERSION := 1

O ?= build
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g

# CI builds with WERROR=1; SANITIZE=address,undefined instruments everything.
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wundef -Wvla $(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
BASE_CPPFLAGS := -I. -Iinclude -D_GNU_SOURCE -DPMUBROKER_VERSION='"$(VERSION)"' \
	-DPMUBROKER_SYSCONFDIR='"$(SYSCONFDIR)"'
COMPILE = $(CC) -std=gnu11 -fPIC -fvisibility=hidden -MMD -MP $(BASE_CPPFLAGS) $(CPPFLAGS) \
	$(SANITIZER) $(CFLAGS)
LINK = $(CC) $(SANITIZER) $(CFLAGS) $(LDFLAGS)

# BPF=0 builds without clang and libbpf: cgroups are then counted by the kernel's events alone, and
# ownership cannot be enforced.
BPF ?= 1
BPF_CC ?= clang
HAS_BPF := $(filter-out 0,$(BPF))
# The kernel's headers give only its stable ABI; what else a program needs, it declares itself.
BPF_CPPFLAGS := -I. -idirafter /usr/include/$(shell uname -m)-linux-gnu

DAEMON_LIBS := -levent_core -lpfm -linih $(if $(HAS_BPF),-lbpf) -lm -pthread
# Only `pmuctl export` uses libevent, so where there is an archive the other commands are spared
# loading it. EVHTTP_LIBS='-levent_extra -levent_core' links it shared.
EVHTTP_LIBS ?= $(or $(filter /%,$(foreach part,extra core,\
	$(shell $(LINK) -print-file-name=libevent_$(part).a))),-levent_extra -levent_core)
# The same goes for `pmuctl top` and ncurses.
CURSES_LIBS ?= $(or $(filter /%,$(foreach part,ncursesw tinfo,\
	$(shell $(LINK) -print-file-name=lib$(part).a))),-lncursesw -ltinfo)
CLI_LIBS = $(EVHTTP_LIBS) $(CURSES_LIBS) -lm -pthread

sources = $(sort $(shell find $(1) -name '*.c' ! -name '*.bpf.c'))
objects = $(patsubst %.c,$(O)/obj/%.o,$(1))
PROTO_OBJS := $(call objects,$(call sources,proto))
LIB_OBJS := $(call objects,$(call sources,client/lib)) $(PROTO_OBJS)
CLI_OBJS := $(call objects,$(call sources,client/cli))
NOT_IN_DAEMON := daemon/main.c $(if $(HAS_BPF),daemon/pmu/bpf/absent.c,\
	$(filter-out %/absent.c,$(wildcard daemon/pmu/bpf/*.c)))
DAEMON_OBJS := $(call objects,$(filter-out $(NOT_IN_DAEMON),$(call sources,daemon))) $(PROTO_OBJS)
BPF_OBJS := $(if $(HAS_BPF),$(call objects,$(wildcard daemon/pmu/bpf/*.bpf.c)))

.PHONY: all install clean FORCE
all: $(O)/pmubrokerd $(O)/pmuctl $(O)/libpmuclient.so $(O)/libpmuclient.a

$(O)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(WARNINGS) -c -o $@ $<

$(O)/obj/%.bpf.o: %.bpf.c
	@mkdir -p $(@D)
	$(BPF_CC) -target bpf -std=gnu11 -O2 -g -fdebug-prefix-map=$(CURDIR)=. -MMD -MP $(BPF_CPPFLAGS) \
		-Wall -Wextra $(if $(WERROR),-Werror) -c -o $@ $<

# NAME.c embeds the object of NAME.bpf.c, whose path it is told.
$(BPF_OBJS:.bpf.o=.o): %.o: %.bpf.o
$(BPF_OBJS:.bpf.o=.o): BASE_CPPFLAGS += -DBPF_OBJECT='"$(@:.o=.bpf.o)"'

# Everything of the daemon's but main(), for the tests to link as well.
$(O)/obj/daemon.a: $(DAEMON_OBJS)
	rm -f $@ && $(AR) qcs $@ $^

# The daemon has SYSCONFDIR compiled in, and `make install PREFIX=...` may change it.
$(O)/obj/sysconfdir: FORCE
	@mkdir -p $(@D)
	@echo '$(SYSCONFDIR)' | cmp -s - $@ || echo '$(SYSCONFDIR)' >$@
$(O)/obj/daemon/main.o: $(O)/obj/sysconfdir

# The assembler includes these, so the compiler's dependency lists miss them.
MACHINES := $(wildcard etc/machines/*.ini)
$(O)/obj/daemon/pmu/sim/builtin.o: $(MACHINES)

$(O)/pmubrokerd: $(O)/obj/daemon/main.o $(O)/obj/daemon.a
	$(LINK) -o $@ $^ $(DAEMON_LIBS)

$(O)/pmuctl: $(CLI_OBJS) $(O)/libpmuclient.a
	$(LINK) -o $@ $^ $(CLI_LIBS)

# One object whose only global symbols are the API, so that none can clash with a user's.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
$(O)/libpmuclient.a: $(LIB_OBJS)
	$(CC) -r -nostdlib -o $(O)/obj/pmuclient.o $^
	$(OBJCOPY) --localize-hidden $(O)/obj/pmuclient.o
	rm -f $@ && $(AR) qcs $@ $(O)/obj/pmuclient.o

$(O)/libpmuclient.so.$(SOVERSION): $(LIB_OBJS) client/lib/libpmuclient.map
	$(LINK) -shared -Wl,-soname,$(@F) -Wl,--version-script=client/lib/libpmuclient.map \
		-o $@ $(LIB_OBJS)

$(O)/libpmuclient.so: $(O)/libpmuclient.so.$(SOVERSION)
	ln -sf $(<F) $@

install: all
	install -Dm755 $(O)/pmubrokerd $(DESTDIR)$(SBINDIR)/pmubrokerd
	install -Dm755 $(O)/pmuctl $(DESTDIR)$(BINDIR)/pmuctl
	test -e $(DESTDIR)$(SYSCONFDIR)/pmubroker/pmubroker.conf || \
		install -Dm644 etc/pmubroker.conf $(DESTDIR)$(SYSCONFDIR)/pmubroker/pmubroker.conf
	install -Dm644 -t $(DESTDIR)$(DATADIR)/pmubroker/machines $(MACHINES)
	install -Dm644 -t $(DESTDIR)$(DATADIR)/pmubroker/prometheus etc/prometheus/*.yml
	install -Dm644 include/pmuclient.h $(DESTDIR)$(INCLUDEDIR)/pmuclient.h
	install -Dm644 -t $(DESTDIR)$(LIBDIR) $(O)/libpmuclient.a $(O)/libpmuclient.so.$(SOVERSION)
	ln -sf libpmuclient.so.$(SOVERSION) $(DESTDIR)$(LIBDIR)/libpmuclient.so

clean:
	rm -rf $(O)

-include tests/tests.mk
-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)
