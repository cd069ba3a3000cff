# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Completion for pmuctl and pmubrokerd. Commands and flags come from --help, and events and leases
# from the broker. The functions share the caller's `program`, `socket`, `done` and `rest`: the word
# under the cursor is $done$rest, and only $rest is being completed.

# Offers the lines of stdin that start with $rest. Unlike compgen -W, it expands nothing in them.
_pmuctl_offer() {
    local line
    while IFS= read -r line; do
        [[ $line && $line == "$rest"* ]] && COMPREPLY+=("$done$line")
    done
}

_pmuctl_words() {
    _pmuctl_offer < <(printf '%s\n' "$@")
}

# Takes all up to the last of the characters $1 as done.
_pmuctl_pass() {
    local tail=${rest##*["$1"]}
    done+=${rest%"$tail"}
    rest=$tail
}

# A broker that has stopped answering must not freeze the shell.
_pmuctl_ask() {
    timeout 5 "$program" ${socket:+--socket "$socket"} "$@" 2>/dev/null
}

# Prints "FLAG VALUE" for each spelling of each flag; VALUE is empty unless one must follow.
_pmuctl_flags() {
    local line spelling pattern='^ +((-[a-zA-Z], )?--[a-z-]+(, --[a-z-]+)?)( ([^ ]+))?'
    while IFS= read -r line; do
        [[ $line =~ $pattern ]] || continue
        for spelling in ${BASH_REMATCH[1]//,/}; do
            printf '%s %s\n' "$spelling" "${BASH_REMATCH[5]}"
        done
    done < <("$program" "$@" --help 2>/dev/null)
}

_pmuctl_files() {
    compopt -o filenames 2>/dev/null
    rest='' _pmuctl_offer < <(compgen -f -- "$rest")
}

_pmuctl_events() {
    _pmuctl_pass ',{'
    _pmuctl_offer < <(_pmuctl_ask list --json |
        sed -n '/"kind": "metric/!s/^ *{"name": "\([^"]*\)".*/\1/p')
}

# Offers the key $1 of each object in the broker's status that matches $2.
_pmuctl_status() {
    _pmuctl_offer < <(_pmuctl_ask status --json |
        sed -n "/$2/s/.*[{ ]\"$1\": \"\{0,1\}\([^\",]*\).*/\1/p")
}

_pmuctl_cgroups() {
    local top path
    _pmuctl_pass ,
    top=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/self/mounts)
    [[ $top ]] || return
    [[ $rest == /* ]] || top+=/
    compopt -o nospace 2>/dev/null
    # Whoever owns a cgroup chooses its children's names, so they are quoted.
    _pmuctl_offer < <(compgen -d -- "$top$rest" | while IFS= read -r path; do
        printf '%q\n' "${path#"$top"}"
    done)
}

# Completes the value of the flag $1, which the help calls $2.
_pmuctl_value() {
    case $1:$2 in
    *:EVENTS) _pmuctl_events ;;
    -M:* | --metrics:*)
        _pmuctl_pass ,
        _pmuctl_offer < <(_pmuctl_ask list --raw-dump metric metricgroup | tr ' ' '\n')
        ;;
    -G:* | --cgroup:* | --for-each-cgroup:*) _pmuctl_cgroups ;;
    --attach:*) _pmuctl_status label '"lifetime": "standing"' ;;
    --collect:*) _pmuctl_status id '"lifetime": "detached"' ;;
    --pmu:*) _pmuctl_status name '"capacity":' ;;
    --since:*) _pmuctl_words today yesterday ;;
    *:USER) _pmuctl_offer < <(compgen -u -- "$rest") ;;
    --simulate:*)
        _pmuctl_offer < <("$program" --help | sed -n '/--simulate/,/^  --/{/^  --[^s]/d;p;}' |
            tr '\n' ' ' | sed 's/.*one of//; s/ and / /; s/[, ]\{1,\}/\n/g')
        _pmuctl_files
        ;;
    *:PID*)
        _pmuctl_pass ,
        _pmuctl_offer < <(cd /proc && compgen -G '[0-9]*')
        ;;
    *:FILE | *:PATH) _pmuctl_files ;;
    *\|*) _pmuctl_offer < <(tr '|' '\n' <<<"$2" | grep '^[[:lower:]]') ;;
    esac
}

# Completes a word that is not a flag: of the command $1, after $2 others.
_pmuctl_argument() {
    case $1:$2 in
    :0) _pmuctl_offer < <("$program" --help | awk '/^Commands:/ { on = 1 } on && /^  / { print $1 }') ;;
    revoke:0) _pmuctl_status id '"lifetime":' ;;
    encode:0 | list:*) _pmuctl_events ;;
    stat:0 | record:0 | run:0 | hold:0)
        compopt -o filenames 2>/dev/null
        _pmuctl_offer < <(compgen -c -- "$rest")
        ;;
    stat:* | record:* | run:* | hold:*) _pmuctl_files ;;
    esac
}

_pmuctl_read_flags() {
    local flag value
    takes=()
    while read -r flag value; do
        takes[$flag]=$value
    done < <(_pmuctl_flags "$@")
}

_pmuctl() {
    local program socket='' done='' rest='' command='' pending='' others=0 ended='' word words
    local line=${COMP_LINE:0:COMP_POINT} IFS=$' \t\n'
    local -A takes

    # COMP_WORDS would be cut at the colons and equals signs in event names.
    read -ra words <<<"$line"
    [[ $line == *[[:blank:]] ]] || { rest=${words[-1]} && unset 'words[-1]'; }
    program=${1/#\~\//$HOME/}
    COMPREPLY=()
    _pmuctl_read_flags

    for word in "${words[@]:1}"; do
        if [[ $pending ]]; then
            [[ $pending == --socket ]] && socket=$word
            pending=''
        elif [[ $word == -- ]]; then
            ended=${command:+yes}
        elif [[ $word == -?* && ! $ended ]]; then
            [[ $word == --socket=* ]] && socket=${word#*=}
            [[ ${takes["$word"]-} ]] && pending=$word
        elif [[ $command ]]; then
            others=$((others + 1))
            [[ $command == list || $command == encode ]] || ended=yes
        else
            command=$word
            _pmuctl_read_flags "$command"
        fi
    done

    local whole=$rest
    if [[ $pending ]]; then
        _pmuctl_value "$pending" "${takes[$pending]}"
    elif [[ $ended || ($rest != -* && $program != *pmubrokerd) ]]; then
        _pmuctl_argument "$command" "$others"
    elif [[ $rest == --*=* ]]; then
        done=${whole%%=*}= rest=${whole#*=}
        _pmuctl_value "${done%=}" "${takes[${done%=}]-}"
    else
        _pmuctl_words "${!takes[@]}"
    fi

    # Readline replaces only what follows the last of its own word breaks.
    local breaks=${COMP_WORDBREAKS//[^:=]/}
    [[ $breaks ]] && COMPREPLY=("${COMPREPLY[@]#"${whole%"${whole##*["$breaks"]}"}"}")
    return 0
}

complete -F _pmuctl pmuctl pmubrokerd
