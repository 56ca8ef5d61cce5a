// The shop of shop.py, on net/http. A negative quantity and the code STAFF50 each lead to a panic.
package main

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"sync"
)

type order struct {
	User, Password, Code string
	Qty                  int
}

type cart struct {
	items, divisor int
	smallOrders    [10]int
}

var (
	lock  sync.Mutex
	carts = map[string]*cart{}
)

func logIn(_ *cart, o order) (int, any) {
	if o.User != "tester" || o.Password != "secret" {
		return 403, nil
	}
	random := make([]byte, 8)
	rand.Read(random)
	token := hex.EncodeToString(random)
	carts[token] = &cart{divisor: 1}
	return 200, map[string]string{"token": token}
}

func add(c *cart, o order) (int, any) {
	if o.Qty < len(c.smallOrders) {
		c.smallOrders[o.Qty]++
	}
	c.items += o.Qty
	return 201, c.items
}

func redeem(c *cart, o order) (int, any) {
	switch o.Code {
	case "WELCOME":
		c.divisor = 2
	case "STAFF50":
		c.divisor = 0
	default:
		return 404, nil
	}
	return 200, true
}

func total(c *cart, _ order) (int, any) {
	return 200, c.items / c.divisor
}

func route(path string, action func(*cart, order) (int, any)) {
	http.HandleFunc(path, func(reply http.ResponseWriter, request *http.Request) {
		lock.Lock()
		defer lock.Unlock()
		var o order
		c := carts[strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")]
		if json.NewDecoder(request.Body).Decode(&o) != nil {
			reply.WriteHeader(400)
		} else if c == nil && path != "/login" {
			reply.WriteHeader(401)
		} else {
			status, answer := action(c, o)
			reply.WriteHeader(status)
			encoder := json.NewEncoder(reply)
			encoder.SetIndent("", " ") // a space after each colon, as in the recording
			encoder.Encode(answer)
		}
	})
}

func main() {
	route("/login", logIn)
	route("/cart", add)
	route("/coupon", redeem)
	route("/checkout", total)
	panic(http.ListenAndServe("127.0.0.1:8080", nil))
}
