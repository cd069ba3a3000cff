# SPDX-License-Identifier: MIT
%bcond_without check
%bcond_without slurm

# Neither the paths nor the scriptlets use systemd's macros, which not every rpmbuild has.
%global systemd_dir %{_prefix}/lib/systemd
%global sysusers_dir %{_prefix}/lib/sysusers.d
%global units pmubroker.socket pmubroker.service pmubroker-export.service pmubroker-names.service
%global manual_dir %{_datadir}/doc/%{name}
%global settings %{shrink:O=build PREFIX=%{_prefix} BINDIR=%{_bindir} SBINDIR=%{_sbindir}
    LIBDIR=%{_libdir} SYSCONFDIR=%{_sysconfdir} MANDIR=%{_mandir}
    EVHTTP_LIBS='-levent_extra -levent_core' CURSES_LIBS='-lncursesw -ltinfo' JSON_LIBS=-ljansson
    ELF_LIBS=-lelf}

Name:           pmubroker
Version:        0.2.0
Release:        1%{?dist}
Summary:        Daemon that leases the CPU's performance counters
# The second part is the BPF programs.
License:        MIT AND (MIT OR GPL-2.0-only)
Group:          System/Monitoring
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  bpftool
BuildRequires:  clang
BuildRequires:  gcc
BuildRequires:  inih-devel
BuildRequires:  elfutils-libelf-devel
BuildRequires:  jansson-devel
BuildRequires:  libbpf-devel
BuildRequires:  libcap-devel
BuildRequires:  libevent-devel
BuildRequires:  libpfm-devel
BuildRequires:  make
BuildRequires:  ncurses-devel
%if %{with slurm}
BuildRequires:  slurm-devel
%endif
%if %{with check}
BuildRequires:  criterion-devel
%endif
# The daemon loads it with dlopen.
Requires:       libpfm.so.4()(64bit)
Recommends:     pmubroker-events
Requires(post): /usr/bin/systemd-sysusers

%description
A CPU has a handful of performance counters, and Linux lets everyone open as
many as they like. pmubroker arbitrates: it grants pinned leases (exact, or
refused with the reason) and flexible ones (a fair share, with an error bar),
and takes them back when a client exits.

This package has the daemon and the pmuctl command.

%package -n libpmuclient1
Summary:        Client library of pmubroker
License:        MIT
Group:          System/Libraries

%description -n libpmuclient1
pmubroker is a daemon that leases the CPU's performance counters. With this
library a program reserves, reads and releases them. It needs only the
daemon's socket, so it also works in a container.

%package -n libpmuclient-devel
Summary:        Development files for pmubroker's client library
License:        MIT
Group:          Development/Libraries
Requires:       libpmuclient1%{?_isa} = %{version}-%{release}

%description -n libpmuclient-devel
The header, pkg-config file, manual pages and examples of libpmuclient, with
which a program leases the CPU's performance counters from pmubroker.

%if %{with slurm}
%package slurm
Summary:        Slurm plug-in for pmubroker
License:        MIT
Group:          System/Monitoring
Suggests:       pmubroker

%description slurm
pmubroker is a daemon that leases the CPU's performance counters. This SPANK
plug-in gives srun, sbatch and salloc the options --pmu=hold, which keeps the
counters of a job's CPUs free, and --pmu-stat, which prints the job's counts.

The plug-in loads only into the release of Slurm that it was built for.
%endif

%prep
%setup -q

%build
%set_build_flags
%make_build %{settings} all %{?with_slurm:slurm}

%install
%make_install %{settings} %{?with_slurm:install-slurm}
install -Dm644 packaging/rpm/pmubroker.preset \
    %{buildroot}%{systemd_dir}/system-preset/80-pmubroker.preset
install -Dm755 -t %{buildroot}%{_libexecdir}/pmubroker packaging/after-upgrade
install -Dm644 -t %{buildroot}%{_sysconfdir}/needrestart/conf.d packaging/needrestart/pmubroker.conf
rm %{buildroot}%{_libdir}/libpmuclient.a
mv %{buildroot}%{manual_dir}/examples .

%check
%if %{with check}
# The system tests want the machine's counters to themselves, which a builder cannot promise.
%set_build_flags
%make_build %{settings} check-unit check-conformance
%endif

%post
systemd-sysusers pmubroker.conf || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset %{units} >/dev/null 2>&1 || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable %{units} >/dev/null 2>&1 || :
    if [ -d /run/systemd/system ]; then
        systemctl stop %{units} || :
    fi
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ]; then
        systemctl try-restart pmubroker-export.service pmubroker-names.service || :
    fi
fi

%posttrans
# This runs after the old package's scriptlets, and once the broker's libraries are upgraded too.
if [ -d /run/systemd/system ]; then
    %{_libexecdir}/pmubroker/after-upgrade || :
fi

%post -n libpmuclient1 -p /sbin/ldconfig

%postun -n libpmuclient1 -p /sbin/ldconfig

%files
%license LICENSE
%doc %{manual_dir}
%dir %{_sysconfdir}/pmubroker
%dir %{_sysconfdir}/pmubroker/conf.d
%config(noreplace) %{_sysconfdir}/pmubroker/pmubroker.conf
%dir %{_sysconfdir}/needrestart
%dir %{_sysconfdir}/needrestart/conf.d
%config(noreplace) %{_sysconfdir}/needrestart/conf.d/pmubroker.conf
%ghost %dir %attr(0755,root,root) %verify(not user) /run/pmubroker
%ghost %attr(0600,root,root) %verify(not user group) /run/pmubroker/socket.state
%ghost %dir %attr(0700,root,root) %verify(not user group) /var/lib/pmubroker
%{_libexecdir}/pmubroker/
%{_bindir}/pmuctl
%{_sbindir}/pmubrokerd
%{systemd_dir}/system/pmubroker*
%{systemd_dir}/system-preset/80-pmubroker.preset
%{sysusers_dir}/pmubroker.conf
%{_datadir}/bash-completion/
%{_datadir}/pmubroker/
%{_mandir}/man[158]/*

%files -n libpmuclient1
%license LICENSE
%{_libdir}/libpmuclient.so.1*

%files -n libpmuclient-devel
%doc examples
%{_includedir}/pmuclient.h
%{_libdir}/libpmuclient.so
%{_libdir}/pkgconfig/pmuclient.pc
%{_mandir}/man3/*

%if %{with slurm}
%files slurm
%license LICENSE
%dir %{_sysconfdir}/pmubroker
%dir %{_sysconfdir}/pmubroker/conf.d
%config(noreplace) %{_sysconfdir}/pmubroker/conf.d/slurm-plugin.conf
%{_libdir}/slurm/
%endif

%changelog
* Thu Dec 31 2026 Pmubroker maintainers <maintainers@users.noreply.pmubroker.example> - 0.2.0-1
- New release; CHANGELOG.md has the changes and the steps to upgrade

* Fri Dec 25 2026 Pmubroker maintainers <maintainers@users.noreply.pmubroker.example> - 0.1.0-1
- First release
