package sign

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"agent-supervisor/internal/text"
)

const maxObject = 1 << 20

var (
	errNoObject = errors.New("the host signs only git's commits and tags, and this is neither")
	errTooLarge = fmt.Errorf("the host signs no commit or tag of over %d MiB; shorten the message", maxObject>>20)
)

// object is a commit or a tag, as git has it before it is signed.
type object struct {
	// label says which, for the activity.
	label string
	// maker is the committer or the tagger. A commit's author may be anybody, as in a rebase.
	maker person
}

// shapes match the whole of a header, up to the empty line.
var shapes = sync.OnceValues(func() (commit, tag *regexp.Regexp) {
	const (
		id  = `(?:[0-9a-f]{40}|[0-9a-f]{64})\n`
		who = `([^<>\n]*) <([^<>\n]*)> -?[0-9]+ [+-][0-9]{4}\n`
		// Git keeps the fields that it does not know when it amends a commit.
		fields = `((?:[a-z][a-z0-9-]* .*\n(?: .*\n)*)*)`
	)
	return regexp.MustCompile(`\Atree ` + id + `(?:parent ` + id + `)*author ` + who + `committer ` + who + fields + `\z`),
		regexp.MustCompile(`\Aobject ` + id + `type (?:commit|tag|tree|blob)\ntag ([^\x00-\x20]+)\ntagger ` + who + `\z`)
})

func parse(payload string) (object, error) {
	const maxLabel = 200
	if len(payload) > maxObject {
		return object{}, errTooLarge
	}
	header, message, found := strings.Cut(payload, "\n\n")
	// Git allows no zero byte in either. Archives and programs, which may begin with anything, need them.
	if !found || strings.Contains(payload, "\x00") {
		return object{}, errNoObject
	}
	commit, tag := shapes()
	if m := tag.FindStringSubmatch(header + "\n"); m != nil {
		return object{text.Cut("tag "+m[1], maxLabel), person{m[2], m[3]}}, nil
	}
	m := commit.FindStringSubmatch(header + "\n")
	if m == nil {
		return object{}, errNoObject
	}
	// Readers differ on which of two such fields counts.
	for line := range strings.Lines(m[5]) {
		switch name, _, _ := strings.Cut(line, " "); name {
		case "tree", "parent", "author", "committer", "object", "type", "tag", "tagger", "gpgsig", "gpgsig-sha256":
			return object{}, errNoObject
		}
	}
	subject, _, _ := strings.Cut(message, "\n")
	return object{text.Cut("commit: "+subject, maxLabel), person{m[3], m[4]}}, nil
}

// person is a name and an address.
type person struct{ name, email string }

func (p person) String() string { return strings.TrimSpace(p.name + " <" + p.email + ">") }

// is says whether git would write other for p. A person with no name of their own gets the account's.
func (p person) is(other person) bool {
	// Git drops these from both ends, and its versions differ on the full stop.
	trim := func(s string) string { return strings.Trim(s, " \t.,:;<>\"\\'") }
	return strings.EqualFold(trim(p.email), trim(other.email)) && (p.name == "" || trim(p.name) == trim(other.name))
}
