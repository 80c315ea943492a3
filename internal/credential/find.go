package credential

import (
	"cmp"
	"encoding/json"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
)

// Certainty says how surely a value is a credential. What is taken for one is
// cut out of honest text too, so the less is known of a file, the more is asked.
type Certainty uint8

// The certainties, weakest first.
const (
	// Possible may well be a placeholder or an identifier.
	Possible Certainty = iota + 1
	// Likely has a telling name, or is random.
	Likely
	// Strong has a telling name, and is random.
	Strong
	// Certain is a private key, or a token that says who issued it.
	Certain
)

// Found is a credential in a file.
type Found struct {
	// Name is its variable's, or else its file's.
	Name, Value string
	Certainty   Certainty
}

// Find returns the credentials in a file of settings of any format.
func Find(path, content string) []Found {
	if isBinary(content) {
		return nil
	}
	file := filepath.Base(path)
	all := assignments(file, content)
	users, hosts := namesIn(all)
	var found []Found
	for _, a := range all {
		named := slices.ContainsFunc(wordsOf(a.key), secretWord)
		for _, f := range InPair(a.key, a.value) {
			// Terraform's state is full of identifiers and digests.
			isIdentifier := hosts[f.Value] || !named && strings.Contains(file, ".tfstate")
			if f.Certainty == Likely && (isIdentifier || users[f.Value]) {
				f.Certainty = Possible
			}
			found = append(found, f)
		}
	}
	return tidy(append(found, scan(content)...), file)
}

// namesIn returns the names of users and databases, and the parts of hosts' names. These are all over honest output, even if one is a password too.
func namesIn(all []assignment) (users, hosts map[string]bool) {
	users, hosts = map[string]bool{}, map[string]bool{}
	for _, a := range all {
		if words := wordsOf(a.key); hasAny(words, "USER", "USERNAME", "DB", "DATABASE", "NAME") && !slices.ContainsFunc(words, secretWord) && !isRandom(a.value) {
			users[a.value] = true
		}
		if u, err := url.Parse(a.value); err == nil {
			for label := range strings.SplitSeq(u.Hostname(), ".") {
				hosts[label] = true
			}
		}
	}
	return users, hosts
}

// Scan returns the credentials in text of no known form, such as a script. It is quick.
func Scan(path, content string) []Found {
	if isBinary(content) {
		return nil
	}
	return tidy(scan(content), filepath.Base(path))
}

func isBinary(content string) bool { return strings.Contains(content, "\x00") }

// DummyMark is in each dummy that a unit gets for a key. A dummy is no credential: redacted, it would not work.
const DummyMark = "supervisorDummy"

// tidy keeps the first of equal values, with the greatest of their certainties, and sees to it that each has a name that can be shown.
func tidy(found []Found, file string) (tidied []Found) {
	const maxName = 64
	at := map[string]int{}
	for _, f := range found {
		if strings.Contains(f.Value, DummyMark) {
			continue
		}
		if i, seen := at[f.Value]; seen {
			tidied[i].Certainty = max(tidied[i].Certainty, f.Certainty)
			continue
		}
		if f.Name = strings.Trim(f.Name, `"'`); f.Name == "" || len(f.Name) > maxName || hasToken(f.Name) {
			f.Name = file
		}
		at[f.Value], tidied = len(tidied), append(tidied, f)
	}
	return tidied
}

var (
	xmlSetting   = lazy(`<([\w.-]+)>\s*([^<]+?)\s*</|key="([^"]+)"\s+value="([^"]+)"`)
	netrcSetting = lazy(`\b(password)\s+"?([^\s"]+)`)
	pgpassLine   = lazy(`(?m)^[^#\n](?:[^:\n]*:){4}()(.+?)\r?$`)
	yarnSetting  = lazy(`(_auth\w*|_password)"?\s+"?([^\s"=]\S*?)"?(?:\s|$)`)
)

// assignments reads a file by its name, or else by its look.
func assignments(file, content string) (all []assignment) {
	content = strings.TrimSpace(content)
	var matches [][]string
	switch {
	case json.Valid([]byte(content)) && strings.ContainsAny(content[:1], "{["):
		return jsonAssignments(content)
	case strings.HasPrefix(content, "<"):
		matches = xmlSetting().FindAllStringSubmatch(content, -1)
	case strings.HasSuffix(file, "netrc"):
		matches = netrcSetting().FindAllStringSubmatch(content, -1)
	case strings.HasSuffix(file, "pgpass"):
		matches = pgpassLine().FindAllStringSubmatch(content, -1)
	case file == ".yarnrc":
		matches = yarnSetting().FindAllStringSubmatch(content, -1)
	case strings.HasSuffix(file, ".csv"):
		return csvAssignments(content)
	case !strings.ContainsAny(strings.TrimRight(content, "="), " \t\n=:") && !IsDotenv(file):
		// The file is the value, and its name says of what.
		return []assignment{{file, content}}
	default:
		return parseDotenv(content)
	}
	for _, m := range matches {
		m = append(m, "", "")
		all = append(all, assignment{cmp.Or(m[1], m[3], "password"), cmp.Or(m[2], m[4])})
	}
	return all
}

// jsonAssignments gives each string of a document the nearest key before it.
func jsonAssignments(document string) (all []assignment) {
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.UseNumber()
	for key := ""; ; {
		token, err := decoder.Token()
		if err != nil {
			return all
		}
		text, isText := token.(string)
		if isText && strings.HasPrefix(strings.TrimLeft(document[decoder.InputOffset():], " \t\r\n"), ":") {
			key = text
		} else if isText {
			all = append(all, assignment{key, text})
		}
	}
}

// csvAssignments reads a table under a heading, as clouds hand out keys.
func csvAssignments(table string) (all []assignment) {
	const maxRows = 10 // More is data.
	heading, rows, _ := strings.Cut(table, "\n")
	if strings.Count(rows, "\n") > maxRows {
		return nil
	}
	names := strings.Split(heading, ",")
	for row := range strings.Lines(rows) {
		cells := strings.Split(row, ",")
		for i := range min(len(names), len(cells)) {
			all = append(all, assignment{strings.TrimSpace(names[i]), strings.Trim(cells[i], "\" \r\n")})
		}
	}
	return all
}
