# SPDX-License-Identifier: MIT
# packaging/make-events-package defines tables and tables_version.
Name:           pmubroker-events
Version:        %{tables_version}
Release:        1%{?dist}
Summary:        CPU vendors' event names and metrics for pmubroker
License:        GPL-2.0-only
Group:          System/Monitoring
BuildArch:      noarch

%description
These are the pmu-events tables of the Linux kernel's perf tool, for x86 and
arm64. pmubroker reads them to resolve the names of events and metrics.

%install
mkdir -p %{buildroot}%{_datadir}/pmubroker
cp -R %{tables} %{buildroot}%{_datadir}/pmubroker/events

%posttrans
# A running broker reads the tables again, and starts the standing leases that waited for them.
if [ -d /run/systemd/system ] && systemctl --quiet is-active pmubroker.service; then
    systemctl reload pmubroker.service || :
fi

%files
%dir %{_datadir}/pmubroker
%dir %{_datadir}/pmubroker/events
%license %{_datadir}/pmubroker/events/COPYING
%{_datadir}/pmubroker/events/VERSION
%{_datadir}/pmubroker/events/arm64
%{_datadir}/pmubroker/events/x86

%changelog
* Thu Dec 31 2026 Pmubroker maintainers <maintainers@users.noreply.pmubroker.example> - %{version}-1
- The tables of this version of Linux
