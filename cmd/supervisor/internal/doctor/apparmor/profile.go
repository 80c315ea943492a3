// Package apparmor holds the profile that lets the supervisor create user
// namespaces.
package apparmor

import (
	_ "embed"
	"fmt"
	"strings"
)

// Path is where AppArmor looks for the profile.
const Path = "/etc/apparmor.d/agent-supervisor"

//go:embed agent-supervisor
var profile string

// Profile returns the profile, made to cover the program at this absolute path
// as well as the usual places.
func Profile(program string) (string, error) {
	if program == "/usr/bin/supervisor" || program == "/usr/local/bin/supervisor" {
		return profile, nil
	}
	// AppArmor would read these as a pattern, a variable or the end of the name.
	if !strings.HasPrefix(program, "/") || strings.ContainsAny(program, "*?[]{},^@\\\"\n") {
		return "", fmt.Errorf("an AppArmor profile cannot name %q; move the program to /usr/local/bin/supervisor", program)
	}
	return strings.Replace(profile, "/usr/{,local/}bin/supervisor", `"/{usr/bin/supervisor,usr/local/bin/supervisor,`+program[1:]+`}"`, 1), nil
}
