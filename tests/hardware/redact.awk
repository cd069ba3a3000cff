# SPDX-License-Identifier: MIT
# awk -f redact.awk WORDS NAMES MESSAGE
#
# Prints the message with "?" for each word that is not allowed. A word is allowed if it is a
# number, a raw event, a place in the tests' sources, or in WORDS. No word in NAMES is allowed.

function is_allowed(word) {
    if (tolower(word) in names)
        return 0
    # An address in decimal has more digits than a test's count.
    if (word ~ /^[0-9]+([.-][0-9]+)?$/)
        return length(word) <= 12
    return word == "" || word in words || word ~ /^r[0-9a-f]+c4:u$/ ||
        word ~ /^tests\/(conformance|support|system)\/[a-z0-9_-]+\.[ch](:[0-9]+)?$/
}

function redact(token,    word) {
    word = token
    sub(/^[.:-]+/, "", word)
    sub(/[.:-]+$/, "", word)
    return is_allowed(word) ? token : "?"
}

FILENAME == ARGV[1] { words[$0]; next }
FILENAME == ARGV[2] { if ($0 != "") names[tolower($0)]; next }

{
    line = ""
    # Every byte but these separators is part of a word, so no piece of a path or a name is kept.
    for (rest = $0; match(rest, /[^][ \t,;(){}"'`=<>!&|*+%]+/); rest = substr(rest, RSTART + RLENGTH))
        line = line substr(rest, 1, RSTART - 1) redact(substr(rest, RSTART, RLENGTH))
    print "        " substr(line rest, 1, 240)
}
