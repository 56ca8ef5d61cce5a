// Prints the kind of panic that its argument names.
package main

import (
	"os"
	"regexp"
	"runtime/debug"
	"time"
)

var counts = map[int]int{}

func count() {
	for { counts[0]++ }
}

func fail() {
	regexp.MustCompile("(")
}

func store() {
	counts[1] = 1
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
	case "race":
		go store()
		time.Sleep(time.Second / 10)
		counts[1] = 2
		return
	case "dump":
		debug.PrintStack()
		return
	}
	fail()
}
