// Prints the kind of panic that its argument names.
package main

import (
	"os"
	"regexp"
	"runtime/debug"
)

var counts = map[int]int{}

func count() {
	for { counts[0]++ }
}

func fail() {
	regexp.MustCompile("(")
}

func main() {
	switch os.Args[1] {
	case "map":
		go count()
		count()
	case "recovered":
		defer func() { recover(); debug.PrintStack() }()
	case "again":
		defer func() { panic(recover()) }()
	case "dump":
		debug.PrintStack()
		return
	}
	fail()
}
