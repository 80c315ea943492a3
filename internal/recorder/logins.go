package recorder

import (
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/text"
)

const unnamedSecret = "[REDACTED]"

// separators begin another command. What has one stays, or a unit could hide a command as a password.
const separators = ";&|(`"

// urlPassword passes over a variable, and what the redactor has put there.
var urlPassword = text.Regexp(`(://[^/\s:@]*:)[^/\s$\[` + separators + `][^/\s` + separators + `]*@`)

// command redacts a command line. That leaves the machine with the log, and may have a credential of which the run knows nothing.
func (s scrubber) command(line string) string {
	line = s.redact(line)
	if strings.Contains(line, "://") {
		line = urlPassword().ReplaceAllString(line, "${1}"+unnamedSecret+"@")
	}
	for _, found := range credential.Scan("", line) {
		if found.Certainty >= credential.Strong && !strings.ContainsAny(found.Value, separators) {
			line = strings.ReplaceAll(line, found.Value, unnamedSecret)
		}
	}
	return line
}
