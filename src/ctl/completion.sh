# shellcheck shell=bash
# Completes arknetctl. Neither the line nor a name from the daemon is ever evaluated.

# Splits the line before the cursor, which COMP_WORDS would break at the colon of an address.
# Sets the caller's variables: `words`, the finished words, and `word`, the unfinished one, all
# without their quoting; `quote`, the quote that is still open; and `kept`, how many characters
# of `word` readline leaves in place when it inserts a match.
_arknetctl_split() {
    local line=${COMP_LINE:0:COMP_POINT} character i quoted_from
    for ((i = 0; i < ${#line}; i++)); do
        character=${line:i:1}
        case $quote$character in
        \\)
            word+=${line:(++i):1}
            ;;
        \"\\)
            [[ ${line:i+1:1} != [\"\\\$\`] ]] || character=${line:(++i):1}
            word+=$character
            ;;
        \' | \")
            quote=$character quoted_from=${#word}
            ;;
        \'\' | \"\")
            quote=
            ;;
        [[:blank:]])
            [[ -z $word ]] || words+=("$word")
            word='' kept=0
            ;;
        *)
            word+=$character
            if [[ -z $quote && $COMP_WORDBREAKS == *"$character"* ]]; then
                kept=${#word}
                # Readline breaks before an @, and after the others.
                [[ $character != @ ]] || kept=$((kept - 1))
            fi
            ;;
        esac
    done
    [[ -z $quote ]] || kept=$quoted_from
}

# Offers each line of the input that starts with `word`, quoted to suit the place where it goes.
_arknetctl_offer() {
    local choice
    local -a matches=()
    while IFS= read -r choice; do
        [[ $choice != "$word"* ]] || matches+=("${choice:kept}")
    done
    ((${#matches[@]} > 0)) || return 0

    local script
    case $quote in
    \') script="s/'/'\\\\''/g" ;;
    \") script='s/["\$`]/\\&/g; s/!/"\\!"/g' ;;
    *) script='s/[][ !"#$&'\''()*;<>?\^`{|}~]/\\&/g' ;;
    esac
    # Readline takes a quote at either end of a match for the opening or closing one.
    [[ -z $quote ]] || script+="; s/^$quote/&&/; s/$quote\$/&&/"
    mapfile -t COMPREPLY < <(printf '%s\n' "${matches[@]}" | LC_ALL=C sed "$script")
}

_arknetctl() {
    local -a words=()
    local word='' quote='' kept=0
    COMPREPLY=()
    _arknetctl_split

    if [[ ${words[-1]} == -s || ${words[-1]} == --socket || $word == --socket=* ]]; then
        compopt -o default
    elif [[ $word == -* && " ${words[*]} " != *" -- "* ]]; then
        _arknetctl_offer < <(printf '%s\n' --socket --json --endpoint --upstream --client --all \
            --deadline --for --timeout --list --help --version)
    elif [[ ! " ${words[*]} " =~ \ (-h|--help|-V|--version)\  ]]; then
        words=("${words[@]/#\~\//"$HOME"/}")
        _arknetctl_offer < <("${words[0]}" --list --timeout 2 "${words[@]:1}" 2>/dev/null)
    fi
}

complete -F _arknetctl arknetctl
