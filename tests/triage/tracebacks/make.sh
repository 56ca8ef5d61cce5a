#!/bin/sh
# Makes the reports in this folder again, with the runtimes on PATH, from tests/programs/languages.
# PYTHONS and RUSTCS may list several versions.
set -u
reports=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cp "$reports"/../../programs/languages/[Tt]hrown.* "$work"
cd "$work"

report() {
    name=$1
    shift
    "$@" 2>&1 | sed -e "s|$work|/src|g" -e 's|/[^"]*/lib/python3|/usr/lib/python3|' \
        >"$reports/$name.txt"
}

for python in ${PYTHONS:-python3}; do
    version=$($python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    for kind in thread chained task group recursion handled hangup library; do
        report "python-$kind-$version" env FORCE_COLOR=1 "$python" thrown.py $kind
    done
done

go build -o thrown thrown.go
for kind in plain map recovered again dump; do
    report go-$kind ./thrown $kind
done
go build -race -o thrown thrown.go
report go-race ./thrown race
go build -trimpath -o thrown thrown.go
report go-plain-trimmed ./thrown plain

for rustc in ${RUSTCS:-rustc}; do
    version=$($rustc -V | cut -d' ' -f2)
    for build in debug:-g release:-O stripped:"-O -Cstrip=symbols" abort:"-g -O -Cpanic=abort"; do
        $rustc ${build#*:} thrown.rs
        report "rust-${build%%:*}-$version" env RUST_BACKTRACE=1 ./thrown
    done
done

for kind in plain recursion handled promise; do
    report node-$kind node thrown.js $kind
done

javac Thrown.java
for kind in thread chained handled; do
    report jvm-$kind java Thrown $kind
done
