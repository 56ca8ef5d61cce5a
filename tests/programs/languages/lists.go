// A line server that dies of a panic. Without a line marked "mends", it has a bug.
package main

import (
	"bufio"
	"fmt"
	"net"
	"strconv"
	"strings"
)

type list struct{ items []int }

func (l *list) get(index int) string {
	if index < 0 || index >= len(l.items) { return "404 no such item" } // mends get
	return fmt.Sprint("200 ", l.items[index])
}

func (l *list) drop() string {
	if len(l.items) == 0 { return "404 empty" } // mends drop
	l.items = l.items[:len(l.items)-1]
	return "200 dropped"
}

func (l *list) mean() string {
	sum := 0
	for _, item := range l.items {
		sum += item
	}
	if len(l.items) == 0 { return "404 empty" } // mends mean
	return fmt.Sprint("200 ", sum/len(l.items))
}

func (l *list) answer(line string) string {
	verb, argument, _ := strings.Cut(line, " ")
	number, _ := strconv.Atoi(argument)
	switch verb {
	case "PUT":
		l.items = append(l.items, number)
		return "201 stored"
	case "GET":
		return l.get(number)
	case "DROP":
		return l.drop()
	case "MEAN":
		return l.mean()
	}
	return "500 unknown"
}

func serve(client net.Conn) {
	defer client.Close()
	l := &list{}
	fmt.Fprint(client, "220 ready\r\n")
	for lines := bufio.NewScanner(client); lines.Scan(); {
		fmt.Println(lines.Text())
		fmt.Fprint(client, l.answer(lines.Text()), "\r\n")
	}
}

func main() {
	listener, _ := net.Listen("tcp", "127.0.0.1:7000")
	for {
		if client, err := listener.Accept(); err == nil {
			go serve(client)
		}
	}
}
