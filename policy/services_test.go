package policy

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestServicesAreLaidOverThoseThatAreExtended(t *testing.T) {
	d := newDesk(t)
	r := d.workloads(
		`base: {services: {db: {image: "postgres:17", env: {A: 1, B: 2}, port: 5432}, cache: {command: [redis-server]}}}`,
		`default: {extends: base, services: {db: {env: {B: 3, EDITOR: }, ready: [pg_isready], timeout: 5s, after: [cache]}}}`)
	services := d.load(r).Services
	for i := range services {
		services[i].Origin = Origin{}
	}
	same(t, services, []Service{
		{Name: "cache", Image: HostImage, Command: []string{"redis-server"}, Env: map[string]string{}, Timeout: time.Minute},
		{
			Name: "db", Image: "postgres:17", Env: map[string]string{"A": "1", "B": "3", "EDITOR": "vi"},
			Ports: []ServicePort{{Port: 5432}}, Ready: []string{"pg_isready"}, Timeout: 5 * time.Second, After: []string{"cache"},
		},
	})
}

func TestOnlyWhatWidensAServiceNeedsTrust(t *testing.T) {
	for keys, want := range map[string]int{
		`services: {db: {command: [x], env: {A: b}, port: 1, ready: [y], timeout: 1s}}`: 0,
		`services: {db: {image: x}}`:                     1,
		`services: {db: {command: [x], env: {TOKEN: }}}`: 1,
		`compose: compose.yaml`:                          1,
	} {
		f, err := Parse("/work/"+FileName, []byte("version: 1\nworkloads: {w: {"+keys+"}}"))
		must(t, err)
		if len(f.Grants) != want {
			t.Errorf("%s: %v", keys, f.Grants)
		}
	}
}

func TestServicesThatCouldNeverRunAreRefused(t *testing.T) {
	var many []string
	for i := range maxServices + 1 {
		many = append(many, fmt.Sprintf("s%d: {command: [x]}", i))
	}
	for keys, words := range map[string]string{
		`services: {db: {port: 1}}`:                                                `db needs a "command" or an "image"`,
		`services: {db: }`:                                                         `db needs a "command" or an "image"`,
		`services: {db: {command: [x], port: 0}}`:                                  "a port is a number",
		`services: {db: {command: x}}`:                                             "write it as [make, test]",
		`services: {api.example.com: {command: [x]}}`:                              "cannot be a service's host name",
		`services: {LocalHost: {command: [x]}}`:                                    "cannot be a service's host name",
		`services: {unit: {command: [x]}}`:                                         "cannot be a service's host name",
		`services: {db: {command: [x]}, DB: {command: [x]}}`:                       "both have the host name",
		`services: {db: {command: [x], after: [cach]}, cache: {command: [x]}}`:     `did you mean "cache"`,
		`services: {a: {command: [x], after: [b]}, b: {command: [x], after: [a]}}`: "in a circle",
		`services: {db: {command: [x]}}, network: {mode: host}`:                    "a network of its own",
		"services: {" + strings.Join(many, ", ") + "}":                             "limit of 32 services",
	} {
		d := newDesk(t)
		_, err := Load(d.workloads("default: {"+keys+"}"), d.Caller)
		refused(t, err, words)
	}
}
