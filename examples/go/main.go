// A queue of print jobs, with one request on each line. It has one planted fault, behind a word
// that no seed holds.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"strconv"
	"strings"
)

type session struct {
	loggedIn bool
	jobs     []int // the number of pages in each
	perSheet int
}

func (s *session) setLayout(name string) string {
	switch name {
	case "single":
		s.perSheet = 1
	case "double":
		s.perSheet = 2
	case "preview-only":
		s.perSheet = 0 // the fault: sheets divides by this
	default:
		return "501 unknown layout"
	}
	return "200 layout set"
}

func (s *session) sheets() string {
	total := 0
	for _, pages := range s.jobs {
		total += (pages + s.perSheet - 1) / s.perSheet
	}
	return fmt.Sprint("200 ", total)
}

func (s *session) answer(line string) string {
	verb, argument, _ := strings.Cut(line, " ")
	switch {
	case verb == "LOGIN":
		if s.loggedIn = argument == "tester secret"; s.loggedIn {
			return "230 welcome"
		}
		return "530 wrong password"
	case !s.loggedIn:
		return "530 log in first"
	case verb == "ADD":
		pages, err := strconv.Atoi(argument)
		if err != nil || pages < 1 || pages > 1000 {
			return "501 not a number of pages"
		}
		s.jobs = append(s.jobs, pages)
		return "201 queued"
	case verb == "LAYOUT":
		return s.setLayout(argument)
	case verb == "SHEETS":
		return s.sheets()
	}
	return "500 unknown command"
}

func serve(client net.Conn) {
	defer client.Close()
	s := session{perSheet: 1}
	fmt.Fprint(client, "220 ready\r\n")
	for lines := bufio.NewScanner(client); lines.Scan(); {
		fmt.Fprint(client, s.answer(lines.Text()), "\r\n")
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:7000")
	if err != nil {
		log.Fatal(err)
	}
	for {
		if client, err := listener.Accept(); err == nil {
			go serve(client)
		}
	}
}
