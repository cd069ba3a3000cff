# SPDX-License-Identifier: MIT
VERSION := 0.2.0
# The soname changes when the ABI breaks; the next number, when a release adds to it.
SOVERSION := 1
SONAME := libpmuclient.so.$(SOVERSION)
SOFILE := $(SONAME).1.0

O ?= build
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),/etc,$(PREFIX)/etc)
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/pmubroker
COMPLETIONDIR ?= $(DATADIR)/bash-completion/completions
PKGCONFIGDIR ?= $(LIBDIR)/pkgconfig
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSUSERSDIR ?= $(PREFIX)/lib/sysusers.d
SLURMDIR ?= $(LIBDIR)/slurm
CFLAGS ?= -O2 -g

# CI builds with WERROR=1; SANITIZE=address,undefined instruments everything.
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wundef -Wvla $(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
BASE_CPPFLAGS := -I. -Iinclude -D_GNU_SOURCE -DPMUBROKER_VERSION='"$(VERSION)"' \
	-DPMUBROKER_SYSCONFDIR='"$(SYSCONFDIR)"' -DPMUBROKER_DATADIR='"$(DATADIR)"'
COMPILE = $(CC) -std=gnu11 -fPIC -fvisibility=hidden -MMD -MP $(BASE_CPPFLAGS) $(CPPFLAGS) \
	$(SANITIZER) $(CFLAGS) $(NO_LTO)
LINK = $(CC) $(SANITIZER) $(CFLAGS) $(LDFLAGS)

# BPF=0 builds without clang, bpftool and libbpf: cgroups are then counted by the kernel's events
# alone, and ownership cannot be enforced.
BPF ?= 1
BPF_CC ?= clang
BPFTOOL ?= $(shell PATH="$$PATH:/usr/sbin" && command -v bpftool || echo bpftool)
HAS_BPF := $(filter-out 0,$(BPF))
# The kernel's headers give only its stable ABI; what else a program needs, it declares itself.
BPF_CPPFLAGS := -I. -idirafter /usr/include/$(shell uname -m)-linux-gnu

DAEMON_LIBS = -levent_core -linih -lcap $(JSON_LIBS) $(if $(HAS_BPF),-lbpf) -ldl -lm -pthread
# Most commands of pmuctl need none of these libraries, and start sooner if they are linked
# statically. Setting a variable, as in EVHTTP_LIBS='-levent_extra -levent_core', links them shared.
static_or_shared = $(or $(filter /%,$(foreach name,$(1),\
	$(shell $(LINK) -print-file-name=lib$(name).a))),$(1:%=-l%))
EVHTTP_LIBS ?= $(call static_or_shared,event_extra event_core)
CURSES_LIBS ?= $(call static_or_shared,ncursesw tinfo)
JSON_LIBS ?= $(call static_or_shared,jansson)
ELF_LIBS ?= $(if $(filter /%,$(call static_or_shared,elf)),$(call static_or_shared,elf z zstd),-lelf)
CLI_LIBS = $(EVHTTP_LIBS) $(CURSES_LIBS) $(JSON_LIBS) $(ELF_LIBS) -lm -pthread

sources = $(sort $(shell find $(1) -name '*.c' ! -name '*.bpf.c'))
objects = $(patsubst %.c,$(O)/obj/%.o,$(1))
PROTO_OBJS := $(call objects,$(call sources,proto))
LIB_OBJS := $(call objects,$(call sources,client/lib)) $(filter-out %/cpuset.o,$(PROTO_OBJS))
CLI_OBJS := $(call objects,$(call sources,client/cli) proto/cpuset.c)
NOT_IN_DAEMON := daemon/main.c $(if $(HAS_BPF),daemon/pmu/bpf/absent.c,\
	$(filter-out %/absent.c,$(wildcard daemon/pmu/bpf/*.c)))
DAEMON_OBJS := $(call objects,$(filter-out $(NOT_IN_DAEMON),$(call sources,daemon))) $(PROTO_OBJS)
BPF_OBJS := $(call objects,$(wildcard daemon/pmu/bpf/*.bpf.c))
BPF_SKELETONS := $(BPF_OBJS:.bpf.o=.skel.h)
SKELETON_TARGETS := $(foreach name,counter_programs lsm,\
	$(O)/obj/daemon/pmu/bpf/$(name).o $(O)/tidy/daemon/pmu/bpf/$(name).ok)

.PHONY: all events install uninstall clean FORCE
all: $(O)/pmubrokerd $(O)/pmuctl $(O)/libpmuclient.so $(O)/libpmuclient.a

$(O)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(WARNINGS) -c -o $@ $<

$(O)/obj/%.bpf.o: %.bpf.c
	@mkdir -p $(@D)
	$(BPF_CC) -target bpf -std=gnu11 -O2 -g -fdebug-prefix-map=$(CURDIR)=. -MMD -MP $(BPF_CPPFLAGS) \
		-Wall -Wextra $(if $(WERROR),-Werror) -c -o $@ $<

$(BPF_SKELETONS): %.skel.h: %.bpf.o
	$(BPFTOOL) gen skeleton $< >$@.tmp && mv $@.tmp $@

# Skeletons do not pass $(WARNINGS), so they are system headers, which -MMD does not list.
$(SKELETON_TARGETS): $(BPF_SKELETONS)
$(SKELETON_TARGETS): BASE_CPPFLAGS += -isystem $(O)/obj/daemon/pmu/bpf

# Everything of the daemon's but main(), for the tests to link as well.
$(O)/obj/daemon.a: $(DAEMON_OBJS) $(O)/obj/settings/BPF
	rm -f $@ && $(AR) qcs $@ $(DAEMON_OBJS)

# settings/NAME changes when the variable NAME does, as in `make; make install PREFIX=...`.
$(addprefix $(O)/obj/settings/,BINDIR BPF DATADIR SYSCONFDIR VERSION): FORCE
	@mkdir -p $(@D)
	@echo '$($(@F))' | cmp -s - $@ || echo '$($(@F))' >$@
$(O)/obj/daemon/options.o: $(O)/obj/settings/DATADIR $(O)/obj/settings/SYSCONFDIR
$(call objects,$(shell grep -rl --include='*.c' PMUBROKER_VERSION client daemon)): \
	$(O)/obj/settings/VERSION

# The assembler includes these, so the compiler's dependency lists miss them.
MACHINES := $(wildcard etc/machines/*.ini)
$(O)/obj/daemon/sim/builtin.o: $(MACHINES)

# Link-time optimisation does not see what the assembler defines, and objcopy cannot hide the
# symbols of its bytecode. Criterion finds its tests by section.
$(O)/obj/daemon/sim/builtin.o $(LIB_OBJS): NO_LTO := -fno-lto
$(O)/obj/tests/%.o: NO_LTO := -fno-lto

$(O)/pmubrokerd: $(O)/obj/daemon/main.o $(O)/obj/daemon.a
	$(LINK) -o $@ $^ $(DAEMON_LIBS)

# Everything of pmuctl's but main(), for the tests to link as well.
$(O)/obj/cli.a: $(filter-out %/main.o,$(CLI_OBJS))
	rm -f $@ && $(AR) qcs $@ $^

$(O)/pmuctl: $(O)/obj/client/cli/main.o $(O)/obj/cli.a $(O)/libpmuclient.a
	$(LINK) -o $@ $^ $(CLI_LIBS)

# Makes __builtin_sqrt an instruction at every level of optimisation, so the library needs no libm.
# An optimised pmuctl then needs none either, and starts sooner.
$(call objects,proto/count.c client/lib/metric.c client/cli/stat/repeat_stats.c): COMPILE += -fno-math-errno

# One object whose only global symbols are the API, so that none can clash with a user's.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
$(O)/libpmuclient.a: $(LIB_OBJS)
	$(CC) -r -nostdlib -o $(O)/obj/pmuclient.o $^
	$(OBJCOPY) --localize-hidden $(O)/obj/pmuclient.o
	rm -f $@ && $(AR) qcs $@ $(O)/obj/pmuclient.o

$(O)/$(SOFILE): $(LIB_OBJS) client/lib/libpmuclient.map
	$(LINK) -shared -Wl,-soname,$(SONAME) -Wl,--version-script=client/lib/libpmuclient.map \
		-Wl,--no-undefined-version -o $@ $(LIB_OBJS)

$(O)/$(SONAME): $(O)/$(SOFILE)
	ln -sf $(<F) $@

$(O)/libpmuclient.so: $(O)/$(SONAME)
	ln -sf $(<F) $@

# Slurm's plug-in needs Slurm's headers, and loads only into the release that they belong to.
.PHONY: slurm install-slurm
SLURM_PLUGIN := spank_pmubroker.so
SLURM_OBJS := $(call objects,$(call sources,client/slurm) proto/cpuset.c)
$(O)/obj/client/slurm/% $(O)/tidy/client/slurm/%: \
	BASE_CPPFLAGS += $(SLURM_CPPFLAGS) -DPMUBROKER_BINDIR='"$(BINDIR)"'
$(O)/obj/client/slurm/options.o: $(O)/obj/settings/BINDIR

slurm: $(O)/$(SLURM_PLUGIN)
$(O)/$(SLURM_PLUGIN): $(SLURM_OBJS) $(O)/libpmuclient.a
	$(LINK) -shared -Wl,--exclude-libs,ALL -o $@ $^

# perf's event tables. A broker in $(O) finds them there, and `make install` installs them.
events $(O)/events/VERSION:
	@packaging/fetch-events $(O)/events '$(KERNEL_SOURCE)'

# ---- Installation ----

EVENTS = $(DESTDIR)$(DATADIR)/pmubroker/events
CONFIG = $(DESTDIR)$(SYSCONFDIR)/pmubroker/pmubroker.conf
SLURM_RULE = $(DESTDIR)$(SYSCONFDIR)/pmubroker/conf.d/slurm-plugin.conf
FILL = sed $(foreach name,VERSION PREFIX BINDIR SBINDIR LIBDIR INCLUDEDIR DATADIR DOCDIR SYSCONFDIR,\
	-e 's|@$(name)@|$($(name))|g')
# The other names that a man page's NAME section gives it.
man_aliases = $(filter-out $(basename $(notdir $(1))),$(shell awk -f packaging/man-names.awk $(1)))
man_dir = $(MANDIR)/man$(subst .,,$(suffix $(1)))

# All that is installed but the configuration. $(1) is "install" or "uninstall", and each defines
#   copy DIRECTORY, MODE, FILES    fill PATH, TEMPLATE    link PATH, TARGET
define manifest
$(call $(1)_copy,$(SBINDIR),755,$(O)/pmubrokerd)
$(call $(1)_copy,$(BINDIR),755,$(O)/pmuctl)
$(call $(1)_copy,$(LIBDIR),755,$(O)/$(SOFILE))
$(call $(1)_link,$(LIBDIR)/$(SONAME),$(SOFILE))
$(call $(1)_link,$(LIBDIR)/libpmuclient.so,$(SONAME))
$(call $(1)_copy,$(LIBDIR),644,$(O)/libpmuclient.a)
$(call $(1)_copy,$(INCLUDEDIR),644,include/pmuclient.h)
$(call $(1)_fill,$(PKGCONFIGDIR)/pmuclient.pc,client/lib/pmuclient.pc.in)
$(call $(1)_copy,$(DATADIR)/pmubroker/machines,644,$(MACHINES))
$(call $(1)_copy,$(DATADIR)/pmubroker/prometheus,644,$(wildcard etc/prometheus/*.yml))
$(call $(1)_copy,$(DATADIR)/pmubroker/grafana,644,$(wildcard etc/grafana/*.json))
$(call $(1)_copy,$(DATADIR)/pmubroker/recipes,644,$(wildcard etc/recipes/*.conf))
$(call $(1)_copy,$(DOCDIR),644,README.md CHANGELOG.md)
$(foreach folder,docs docs/guides docs/reference docs/internals,
$(call $(1)_copy,$(DOCDIR)/$(folder),644,$(wildcard $(folder)/*.md)))
$(call $(1)_copy,$(DOCDIR)/examples,644,\
	$(filter-out client/examples/demo%,$(wildcard client/examples/*.c)))
$(foreach unit,$(wildcard etc/systemd/*),
$(call $(1)_fill,$(UNITDIR)/$(notdir $(unit:.in=)),$(unit)))
$(foreach users,$(wildcard etc/sysusers.d/*.conf),
$(call $(1)_copy,$(SYSUSERSDIR),644,$(users)))
$(foreach script,$(wildcard etc/completion/*.bash),
$(call $(1)_fill,$(COMPLETIONDIR)/$(notdir $(script:.bash=)),$(script)))
$(foreach page,$(wildcard docs/man/*.[1358]),
$(call $(1)_fill,$(call man_dir,$(page))/$(notdir $(page)),$(page))
$(foreach alias,$(call man_aliases,$(page)),
$(call $(1)_link,$(call man_dir,$(page))/$(alias)$(suffix $(page)),$(notdir $(page)))))
endef

install_copy = install -Dm$(2) -t '$(DESTDIR)$(1)' $(3)
install_fill = install -Dm644 $(2) '$(DESTDIR)$(1)' && $(FILL) $(2) >'$(DESTDIR)$(1)'
install_link = ln -sf $(2) '$(DESTDIR)$(1)'
install: all
	$(call manifest,install)
	install -dm755 '$(dir $(CONFIG))' '$(dir $(CONFIG))conf.d'
	test -e '$(CONFIG)' || install -m644 etc/pmubroker.conf '$(CONFIG)'
	test ! -d $(O)/events || { rm -rf '$(EVENTS)' && cp -R $(O)/events '$(EVENTS)' && \
		chmod -R go=rX '$(EVENTS)'; }

install-slurm: slurm
	$(call install_copy,$(SLURMDIR),755,$(O)/$(SLURM_PLUGIN))
	test -e '$(SLURM_RULE)' || install -Dm644 etc/slurm/slurm-plugin.conf '$(SLURM_RULE)'

uninstall_copy = rm -f $(foreach name,$(notdir $(3)),'$(DESTDIR)$(1)/$(name)')
uninstall_fill = rm -f '$(DESTDIR)$(1)'
uninstall_link = $(uninstall_fill)
uninstall:
	$(call manifest,uninstall)
	$(call uninstall_copy,$(SLURMDIR),,$(SLURM_PLUGIN))
	! cmp -s etc/slurm/slurm-plugin.conf '$(SLURM_RULE)' || rm '$(SLURM_RULE)'
	rm -rf '$(EVENTS)'
	@if cmp -s etc/pmubroker.conf '$(CONFIG)'; then rm '$(CONFIG)'; \
	elif test -e '$(CONFIG)'; then echo 'Keeping $(CONFIG), which was edited.'; fi
	@for own in '$(dir $(CONFIG))' '$(DESTDIR)$(DATADIR)/pmubroker' '$(DESTDIR)$(DOCDIR)'; do \
		test ! -d "$$own" || find "$$own" -type d -empty -delete; \
	done

clean:
	rm -rf $(O)

-include tests/tests.mk tests/lint.mk tests/bench/bench.mk
-include packaging/packaging.mk tests/containers/containers.mk
-include $(shell find $(O)/obj -name '*.d' 2>/dev/null)
