package doctor

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// compile runs apparmor_parser, and loads nothing into the kernel.
func compile(profile string) (string, error) {
	// Before version 4 it knows neither of these lines, and checks the rest.
	if _, err := os.Stat("/etc/apparmor.d/abi/4.0"); err != nil {
		profile = strings.NewReplacer("abi/4.0", "abi/3.0", "  userns,\n", "").Replace(profile)
	}
	cmd := exec.Command("/sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache")
	cmd.Stdin = strings.NewReader(profile)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestTheProfileCompiles(t *testing.T) {
	for program, want := range map[string]string{
		"/usr/bin/supervisor":        " /usr/{,local/}bin/supervisor ",
		"/home/a user/go/supervisor": `,home/a user/go/supervisor}"`,
	} {
		text, err := profileFor(program)
		if err != nil || !strings.Contains(text, want) || !strings.Contains(text, "\n  userns,\n") {
			t.Fatalf("for %s: %v\n%s", program, err, text)
		}
		if output, err := compile(text); err != nil {
			t.Errorf("for %s: %v\n%s", program, err, output)
		}
	}
	if _, err := compile(strings.Replace(profile, "unconfined", "misspelt", 1)); err == nil {
		t.Error("a broken profile compiled too")
	}
}

func TestAPathCannotWidenTheProfile(t *testing.T) {
	for _, program := range []string{"/opt/*/supervisor", "/a,bin/sh", "/a\" {\n}", "relative", ""} {
		if _, err := profileFor(program); err == nil {
			t.Errorf("%q was accepted", program)
		}
	}
}
