package ini

import "strings"

// Python adds the settings of a file to their sections. It returns the number of a line that is malformed.
func Python(content string, sections map[string]map[string]string) (malformed int) {
	var section map[string]string
	key, keyIndent := "", 0
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content), "\n") {
		indent := len(line) - len(strings.TrimLeft(line, " \t"))
		line = strings.TrimSpace(line)
		separator, closing := strings.IndexAny(line, "=:"), strings.LastIndexByte(line, ']')
		switch {
		case line == "" || line[0] == '#' || line[0] == ';':
		case key != "" && indent > keyIndent:
			section[key] += "\n" + line
		case line[0] == '[' && closing > 0:
			if key, section = "", sections[line[1:closing]]; section == nil {
				section = map[string]string{}
				sections[line[1:closing]] = section
			}
		case section == nil || separator <= 0:
			return i + 1
		default:
			key = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(line[:separator])), "_", "-"), "--")
			section[key], keyIndent = line[separator+1:], indent
		}
	}
	return 0
}
