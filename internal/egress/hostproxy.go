package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"
)

// hostProxy reads the caller's own proxy settings, in curl's order.
func hostProxy(lookupEnv func(string) (string, bool)) (func(*url.URL) (*url.URL, error), error) {
	first := func(names ...string) (name, value string) {
		for _, name := range names {
			if value, _ := lookupEnv(name); value != "" {
				return name, value
			}
		}
		return "", ""
	}
	var config httpproxy.Config
	_, config.NoProxy = first("no_proxy", "NO_PROXY")
	for variable, setting := range map[string]*string{"http_proxy": &config.HTTPProxy, "https_proxy": &config.HTTPSProxy} {
		name, value := first(variable, strings.ToUpper(variable), "all_proxy", "ALL_PROXY")
		if value != "" && !strings.Contains(value, "://") {
			value = "http://" + value
		}
		// httpproxy would go direct, and the value may hold a password.
		if value != "" && !usableProxy(value) {
			return nil, fmt.Errorf("%s is not a proxy's address; set it to http://, https:// or socks5://HOST:PORT, or unset it", name)
		}
		*setting = value
	}
	return config.ProxyFunc(), nil
}

func usableProxy(value string) bool {
	u, err := url.Parse(value)
	if err != nil {
		return false
	}
	_, err = targetOf(u)
	return err == nil && defaultPort(u.Scheme) != ""
}

// tunnelThrough asks the proxy at the far end of conn for a stream to the
// target. It closes conn if that fails.
func tunnelThrough(ctx context.Context, conn net.Conn, w way) (stream net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	switch w.proxy.Scheme {
	case "http":
		stream, err = askConnect(conn, w)
	case "https":
		stream, err = askConnect(tls.Client(conn, &tls.Config{ServerName: w.proxy.Hostname()}), w)
	default:
		stream, err = conn, askSOCKS(conn, w)
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the host's proxy: %w", err)
	}
	return stream, nil
}

func askConnect(conn net.Conn, w way) (net.Conn, error) {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: w.address()}, Host: w.address(), Header: http.Header{}}
	if user := w.proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	reply, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered with status %d", reply.StatusCode)
	}
	return withBuffered(conn, reader), nil
}

func askSOCKS(conn net.Conn, w way) error {
	dialer, err := proxy.FromURL(w.proxy, connected{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", w.address())
	}
	return err
}

// connected is a dialer whose connection is already made.
type connected struct{ conn net.Conn }

func (c connected) Dial(_, _ string) (net.Conn, error) { return c.conn, nil }
