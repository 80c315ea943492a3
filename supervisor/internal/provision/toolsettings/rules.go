package toolsettings

import (
	"path"
	"strings"
)

// rules are patterns for keys, each after the sign of its ruling. The first that matches decides.
// A key is matched in lower case and without dashes and underscores, with dots between its parts.
type rules string

type ruling byte

const (
	// known is carried over, unless its value holds a credential.
	known ruling = '+'
	// public is carried over though it may look like a key, or like a place of the host's.
	public ruling = '='
	// outside is a login, or is about the host. Nobody expects it in a unit.
	outside ruling = '-'
	// unusable cannot work in a unit, and will be missed.
	unusable ruling = '!'
	// unknown may hold anything. It is carried over only as a switch, or as the address of a registry.
	unknown ruling = '?'
)

// flatten also hides slashes, at which a pattern's star would stop.
var flatten = strings.NewReplacer("__", ".", "_", "", "-", "", "/", "|")

func flat(key []string) string { return flatten.Replace(strings.ToLower(strings.Join(key, "."))) }

func (r rules) on(key []string) ruling {
	name := flat(key)
	for rule := range strings.FieldsSeq(string(r)) {
		if matches, _ := path.Match(strings.ReplaceAll(rule[1:], "/", "|"), name); matches {
			return ruling(rule[0])
		}
	}
	return unknown
}
