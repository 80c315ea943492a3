package policy_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"agent-supervisor/policy"
)

func Example() {
	project, err := os.MkdirTemp("", "project")
	if err != nil {
		log.Fatal(err)
	}

	// The first step needs only the text.
	file, err := policy.Parse(filepath.Join(project, policy.FileName), []byte(`version: 1
workloads:
  tests:
    command: [make, test]
    hide: [.env]
`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Workloads())

	// The second fits a workload to this machine, with a request laid over it.
	p, err := file.Resolve(policy.Request{Workload: "tests", Hide: []string{"secrets"}}, policy.Caller{Dir: project})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Command, p.Network.Mode)
	for _, rule := range p.Hide {
		fmt.Println(rule.Pattern, "from", filepath.Base(rule.Origin.String()))
	}
	_ = os.Remove(project)
	// Output:
	// [tests]
	// [make test] none
	// .env from supervisor.yaml:5
	// secrets from --hide
}

func ExampleParse() {
	_, err := policy.Parse("/app/supervisor.yaml", []byte("version: 1\nworkloads:\n  tests: {protcet: [golden]}\n"))
	fmt.Println(err)
	// Output: /app/supervisor.yaml:3: unknown key "protcet" in workloads.tests; did you mean "protect"?
}
