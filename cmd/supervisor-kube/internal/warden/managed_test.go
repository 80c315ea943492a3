package warden

import (
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

func TestNoOrderGetsPastTheNodesPolicy(t *testing.T) {
	const route = `{corp: {upstream: "https://other.test", url_env: CORP_URL}}`
	for name, c := range map[string]struct {
		node, sent, image string
		source            pod.Source
		refused           bool
	}{
		"a copy is a stage":         {node: "require: {mode: staged}", source: pod.Sent},
		"a claim is none":           {node: "require: {mode: staged}", source: pod.Claim, refused: true},
		"a copy needs no undo":      {node: "permit: {undo.disabled: []}", source: pod.Empty},
		"a claim has none":          {node: "permit: {undo.disabled: []}", source: pod.Claim, refused: true},
		"a laptop's directories":    {node: "permit: {workspace: [/src]}"},
		"the volume's image":        {node: "require: {image: good}", image: "good"},
		"not the order's":           {node: "require: {image: good}", image: "bad", refused: true},
		"no image is known":         {node: "permit: {image: [good]}", refused: true},
		"what a pod cannot have":    {node: "require: {git: {sign: true}}", refused: true},
		"a stricter submitter":      {node: "permit: {network.allow: []}", sent: "require: {hide: [x]}"},
		"a host of the submitter's": {node: "permit: {network.allow: []}", sent: "require: {network: {allow: [other.test]}}", refused: true},
		"a route of theirs":         {node: "permit: {network.allow: []}", sent: "require: {network: {routes: " + route + "}}", refused: true},
	} {
		config := Config{Source: c.source, Image: c.image, Managed: []policy.ManagedFile{{Path: policy.ManagedDir + "/policy.yaml", Content: []byte("version: 1\n" + c.node)}}}
		order := pod.Order{Image: "good", Command: []string{"true"}}
		if c.sent != "" {
			order.Managed = []pod.ManagedFile{{Name: "../policy.yaml", Content: []byte("version: 1\n" + c.sent)}}
		}
		tenant := policy.Caller{Dir: t.TempDir(), Home: t.TempDir(), LookupEnv: environment{}.lookup}
		_, err := order.Resolve("", tenant, func(p *policy.Policy) (*policy.Policy, error) { return config.bind(order, p, tenant) })
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "/etc/agent-supervisor/policy.yaml:2") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
