package pattern

import (
	"strings"

	"agent-supervisor/internal/text"
)

// nameless matches the temporary files of sed, Perl, Vim, GNOME, mktemp and Python, and any whose only extension says that it is one.
var nameless = text.Regexp(`^(sed\w{6}|XX\w{6}|4913|\.goutputstream-\w+|\.?tmp([.-]?\w{6,})?|\.?[^.]*\.te?mp)$`)

// addition matches what a program adds to a file's name: a random part, a number, or a word that no program loads files by.
var addition = text.Regexp(`^([[:alnum:]]{6}|(\.[\w-]+)*\.([\w-]{6,}|[0-9]+|te?mp|new|part|swx)|[~_-](te?mp|new)?[0-9]*)$`)

// Temporary says whether a name is one that a program would use beside a file while it saves that.
func Temporary(name, file string) bool {
	if name == file {
		return false
	}
	if of, dotted := original(name); of == file || dotted && of[1:] == file {
		return true
	}
	added, derived := strings.CutPrefix(strings.TrimPrefix(name, "."), strings.TrimPrefix(file, "."))
	return derived && addition().MatchString(added) || nameless().MatchString(name)
}
