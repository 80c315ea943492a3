package policy

import "testing"

func TestHosts(t *testing.T) {
	for text, want := range map[hostPort]Host{
		"Example.COM.": {Name: "example.com"}, "*.example.com:8080": {Name: "*.example.com", Port: 8080},
		"::1": {Name: "::1"}, "[::1]": {Name: "::1"}, "[0::1]:80": {Name: "::1", Port: 80}, "::ffff:10.0.0.1": {Name: "10.0.0.1"},
	} {
		got, err := text.parse()
		must(t, err)
		same(t, got, want)
	}
}
