# SPDX-License-Identifier: MIT
# Prints the names that a man page's NAME section lists before the dash.
/^\.SH/ { inside = /^\.SH +"?NAME/ }
inside && !/^\./ { names = names " " $0 }
END {
    sub(/ \\?- .*/, "", names)
    gsub(/\\-/, "-", names)
    gsub(/\\[%&]|,/, " ", names)
    print names
}
