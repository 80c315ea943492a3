package policy

import (
	"encoding"
	"errors"
	"fmt"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/pattern/glob"
)

// The single values of a workload file. Each checks itself as it is read,
// whether from the file or from a flag.
type (
	version     string
	literal     string // any text that a process can be given
	argv        []literal
	shortName   string
	serviceName string
	envName     string
	header      string
	webURL      string
	sshKey      string
	agentName   string
	onAltering  string
	port        uint16
	count       int64
	tokenCount  int64
	byteSize    int64
	cores       float64
	duration    time.Duration
)

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

func madeOf(s, alphabet string) bool { return s != "" && strings.Trim(s, alphabet) == "" }

// whole allows for programs that write every number with a point.
func whole(text []byte) string { return strings.TrimSuffix(string(text), ".0") }

func (v *version) UnmarshalText(text []byte) error {
	*v = version(whole(text))
	if *v != fileVersion {
		return fmt.Errorf("this supervisor reads version %s, not %.20q; correct it, or upgrade the supervisor", fileVersion, text)
	}
	return nil
}

func (l *literal) UnmarshalText(text []byte) error {
	*l = literal(text)
	if slices.Contains(text, 0) {
		return errors.New("a process cannot be given a NUL; remove it")
	}
	return nil
}

func (a argv) strings() []string {
	var words []string
	for _, word := range a {
		words = append(words, string(word))
	}
	return words
}

func (n *shortName) UnmarshalText(text []byte) error {
	s := string(text)
	*n = shortName(s)
	if !madeOf(s, letters+digits+"._-") || !madeOf(s[:1], letters+digits) || len(s) > 63 {
		return fmt.Errorf("%q is not a name; use up to 63 letters, digits, dots, dashes and underscores", s)
	}
	return nil
}

// A name with a dot could stand in for a host on the allow list.
func (n *serviceName) UnmarshalText(text []byte) error {
	s := string(text)
	*n = serviceName(s)
	if !madeOf(s, letters+digits+"_-") || !madeOf(s[:1], letters) || len(s) > 63 || strings.EqualFold(s, "localhost") || strings.EqualFold(s, loopback.Hostname) {
		return fmt.Errorf("%q cannot be a service's host name; use a letter, and up to 62 more letters, digits, dashes and underscores, but not localhost or unit", s)
	}
	return nil
}

// The text is not echoed, since it may be a secret given in place of its name.
func (n *envName) UnmarshalText(text []byte) error {
	s := string(text)
	*n = envName(s)
	if !madeOf(s, letters+digits+"_") || madeOf(s[:1], digits) {
		return errors.New("give a variable's name, made of letters, digits and underscores, with no $ and no value")
	}
	return nil
}

func (h *header) UnmarshalText(text []byte) error {
	*h = header(text)
	if !madeOf(string(text), letters+digits+"-_") {
		return errors.New("give only a header's name, such as x-api-key")
	}
	return nil
}

func (w *webURL) UnmarshalText(text []byte) error {
	*w = webURL(text)
	if u, err := url.Parse(string(text)); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("give a URL that starts with https:// or http://")
	}
	return nil
}

func (k *sshKey) UnmarshalText(text []byte) error {
	*k = sshKey(strings.TrimSpace(string(text)))
	if _, _, _, _, err := ssh.ParseAuthorizedKey(text); err != nil || strings.Contains(string(*k), "\n") {
		return errors.New("not an SSH public key; paste the one line of a .pub file")
	}
	return nil
}

// enum is a string that must be one of a few.
type enum interface{ choices() []string }

// parseValue fills an enum or an encoding.TextUnmarshaler, given a pointer to it.
func parseValue(target any, text string) error {
	e, ok := target.(enum)
	if !ok {
		return target.(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
	}
	if !slices.Contains(e.choices(), text) {
		return fmt.Errorf("there is no %.40q; %s", text, suggest(text, e.choices()))
	}
	reflect.ValueOf(target).Elem().SetString(text)
	return nil
}

func (Mode) choices() []string { return []string{string(Direct), string(Staged)} }
func (NetworkMode) choices() []string {
	return []string{string(NoNetwork), string(ProxyNetwork), string(HostNetwork)}
}
func (Guard) choices() []string {
	return []string{string(BrokerGuard), string(WritesGuard), string(MountsGuard)}
}
func (Follow) choices() []string {
	return []string{string(FollowDefaults), string(FollowAll), string(FollowNone)}
}
func (agentName) choices() []string  { return agents.WithRules() }
func (onAltering) choices() []string { return []string{"notice", "halt"} }

func (p *port) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(whole(text), 10, 16)
	*p = port(n)
	if err != nil || n == 0 {
		return errors.New("a port is a number from 1 to 65535")
	}
	return nil
}

// portPair is a port of the host, and the port of the unit that it leads to.
type portPair string

// ports is for a pair that has been read.
func (p portPair) ports() (host, unit uint16) {
	outer, inner, _ := p.parse()
	return uint16(outer), uint16(inner)
}

func (p portPair) parse() (host, unit port, err error) {
	outer, inner, differ := strings.Cut(string(p), ":")
	if !differ {
		inner = outer
	}
	if host.UnmarshalText([]byte(outer)) != nil || unit.UnmarshalText([]byte(inner)) != nil {
		return 0, 0, errors.New("a port is a number from 1 to 65535; write PORT, or HOST_PORT:UNIT_PORT")
	}
	return host, unit, nil
}

func (p *portPair) UnmarshalText(text []byte) error {
	*p = portPair(text)
	_, _, err := p.parse()
	return err
}

func (c *count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(whole(text), 10, 23)
	*c = count(n)
	if err != nil || n == 0 || n > maxPids {
		return fmt.Errorf("give a whole number from 1 to %d, or remove the key for no limit", maxPids)
	}
	return nil
}

// maxPids is the most that the kernel accepts.
const maxPids = 1 << 22

// maxTokens is exact as a float, which is how many programs read JSON's numbers.
const maxTokens = 1e15

// The suffixes are those of price lists: powers of a thousand, with B for a billion.
func (c *tokenCount) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.ReplaceAll(string(text), "_", ""))
	number := strings.TrimRight(s, letters+" ")
	power := slices.Index([]string{"", "k", "m", "b"}, strings.TrimSpace(s[len(number):]))
	n, err := strconv.ParseFloat(fmt.Sprintf("%se%d", number, 3*power), 64)
	*c = tokenCount(n)
	if err != nil || power < 0 || !madeOf(number, digits+".") || n < 1 || n > maxTokens || n != float64(*c) {
		return errors.New("give a whole number of tokens above zero, such as 2000000, 500k or 2M, or remove the key for no limit")
	}
	return nil
}

func (c *cores) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(string(text), 64)
	*c = cores(n)
	if err != nil || !madeOf(string(text), digits+".") || n < 0.01 || n > 1<<16 {
		return errors.New("give a number of cores from 0.01, such as 2 or 0.5, or remove the key for no limit")
	}
	return nil
}

// As with Docker, 4g, 4GB and 4GiB are the same.
func (b *byteSize) UnmarshalText(text []byte) error {
	s := strings.ToLower(string(text))
	number := strings.TrimRight(s, letters+" ")
	unit := strings.TrimSuffix(strings.TrimSuffix(strings.TrimSpace(s[len(number):]), "b"), "i")
	power := slices.Index([]string{"", "k", "m", "g", "t"}, unit)
	n, err := strconv.ParseFloat(number, 64)
	if err == nil && power >= 0 && madeOf(number, digits+".") {
		n *= float64(int64(1) << (10 * power))
		if n >= 1<<20 && n < 1<<60 {
			*b = byteSize(n)
			return nil
		}
	}
	return errors.New("give a size from 1MiB, with its unit, such as 512MiB or 4GiB")
}

func (d *duration) UnmarshalText(text []byte) error {
	n, err := time.ParseDuration(strings.ReplaceAll(string(text), " ", ""))
	*d = duration(n)
	if err != nil || n <= 0 {
		return errors.New("give a time above zero, with its unit, such as 90s, 30m or 1h30m")
	}
	return nil
}

// pattern is a clean glob. Until it is made a Rule, it may be absolute.
type pattern string

func (p *pattern) UnmarshalText(text []byte) error {
	s := string(text)
	if err := glob.CheckSize(s); err != nil {
		return err
	}
	switch {
	case s == "" || strings.ContainsRune(s, 0):
		return errors.New("a pattern is empty or holds a NUL; \".\" is the whole workspace")
	case s[0] == '!':
		return fmt.Errorf("%q: patterns cannot be negated; \"unprotect\" lifts a default, and a name that starts so is written \\!name", s)
	case s == "~" || strings.HasPrefix(s, "~/") || slices.Contains(strings.Split(s, "/"), ".."):
		return fmt.Errorf("%q may lead out of the workspace; write patterns from its root, with no .. or ~", s)
	case !doublestar.ValidatePattern(s):
		return fmt.Errorf("%q is not a valid pattern; close its brackets, or put \\ before them", s)
	}
	*p = pattern(path.Clean(s))
	return nil
}
