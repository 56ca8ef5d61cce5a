// A server on net/http, which recovers panics. Without the line marked "mends", it has a bug.
package main

import (
	"encoding/json"
	"fmt"
	"net/http"
)

func share(reply http.ResponseWriter, request *http.Request) {
	var people int
	if json.NewDecoder(request.Body).Decode(&people) != nil {
		reply.WriteHeader(400)
		return
	}
	if people == 0 { return } // mends share
	fmt.Fprint(reply, 100/people)
}

func main() {
	panic(http.ListenAndServe("127.0.0.1:8080", http.HandlerFunc(share)))
}
