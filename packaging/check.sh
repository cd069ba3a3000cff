#!/bin/bash
# SPDX-License-Identifier: MIT
# The assertions that packaging/check and packaging/check-root share.

# expect CLAIM COMMAND...
expect() {
    local claim=$1
    shift
    if "$@"; then
        echo "ok: $claim"
    else
        echo "FAILED: $claim" >&2
        exit 1
    fi
}

# Runs a command as nobody, in the further group $GROUP if that is set.
unprivileged() {
    setpriv --reuid=65534 --regid=65534 --groups="${GROUP:-65534}" env -i PATH=/usr/bin:/bin "$@"
}

# counts PMUCTL shared|private: the main job gives an exact count, from that kind of broker.
counts() {
    local row broker=shared
    row=$(unprivileged "$1" stat -j -e page-faults:u -- true 2>&1) || broker=none
    echo "$row"
    [[ ! $row =~ \"broker\"\ ?:\ \"private\" ]] || broker=private
    [[ $broker = "$2" && $row =~ \"status\"\ ?:\ \"exact\" && $row =~ \"raw\"\ ?:\ [1-9] ]]
}

expect_private_count() {
    if [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -gt 2 ]; then
        echo "skipped: at this kernel.perf_event_paranoid, a private broker may not count"
    else
        expect "an unprivileged user counts with a private broker" counts "$1" private
    fi
}
