#!/bin/sh
# Makes the reports in this folder again, from tests/programs/reported.c. Needs gcc and clang.
set -eu
reports=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$reports"/../../programs/reported.c "$reports"/../../programs/serving.h "$work"
cd "$work"
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

report() {
    compiler=$1 flags=$2
    shift 2
    $compiler -g -w $flags -ffile-prefix-map="$work"=/src -o server reported.c
    for fault; do
        ./server "$fault" 2>&1 | sed -e "s|$work|/src|g" -e '/^Shadow bytes/,$d' -e '/#[4-9][0-9] /d' \
            -e '/#[0-9][0-9][0-9] /d' >"$reports/$compiler-$fault.txt"
    done
}

for compiler in gcc clang; do
    report $compiler -fsanitize=address get-dropped drop-twice name path table lose nest
    report $compiler -fsanitize=undefined add divide
    report $compiler "" check
done
report clang "-fsanitize=memory -fsanitize-memory-track-origins" decide
