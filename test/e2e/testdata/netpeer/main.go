// Command netpeer is a Go program for the network tests to run in a unit:
// "get URL" prints a page, and "serve ADDRESS" echoes one WebSocket.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"golang.org/x/net/websocket"
)

func main() {
	run := map[string]func(string) error{"get": get, "serve": serve}[os.Args[1]]
	if err := run(os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func get(url string) error {
	http.DefaultTransport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	reply, err := http.Get(url)
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, reply.Body)
	return err
}

func serve(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	return http.Serve(listener, websocket.Handler(func(conn *websocket.Conn) {
		_, _ = io.Copy(conn, conn)
		os.Exit(0)
	}))
}
