package egress_test

import (
	"fmt"
	"log"

	"agent-supervisor/audit"
	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

type printer struct{}

func (printer) Record(e audit.Event) { fmt.Println(e.Kind, e.Host) }

func (printer) Did(a audit.Activity) { fmt.Println(a.Method, a.Host, a.Path) }

func (printer) Leaked(m redact.Match, stream string) { fmt.Println(m.Name, "was kept from", stream) }

func Example() {
	secrets, err := redact.New()
	if err != nil {
		log.Fatal(err)
	}
	network := policy.Network{Mode: policy.ProxyNetwork, Allow: []policy.Host{{Name: "api.anthropic.com"}}}
	unset := func(string) (string, bool) { return "", false }
	gateway, err := egress.New(network, egress.Options{LookupEnv: unset, Redactor: func() *redact.Set { return secrets }, Observer: printer{}})
	if err != nil {
		log.Fatal(err)
	}
	defer gateway.Close()
	// With a unit at hand, gateway.Start(ctx, loopback.Socket(box.Socket)) comes here.
	for _, note := range gateway.Notes() {
		fmt.Println(note)
	}
	// Output: model traffic to api.anthropic.com goes through a tunnel, unredacted
}
