package credential

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// InPair returns the credentials in one named value.
func InPair(name, value string) []Found {
	found := inValue(name, value)
	whole := Of(name, value)
	if whole != "" && !slices.ContainsFunc(found, func(f Found) bool { return f.Value == strings.TrimSpace(whole) }) {
		found = append(found, Found{name, whole, Possible})
	}
	return found
}

func inValue(name, value string) (found []Found) {
	words := wordsOf(name)
	if tooShort(value) || isReference(value) || isPublic(words) {
		return nil
	}
	switch {
	case strings.Contains(value, pemBegin) && !strings.HasPrefix(value, "{"):
		found = privateKeys(value)
	case strings.HasPrefix(value, "{") && json.Valid([]byte(value)):
		for _, a := range jsonAssignments(value) {
			found = append(found, inValue(a.key, a.value)...)
		}
	case strings.Contains(value, "://"):
		found = inURLs(value)
	case strings.Contains(value, ";") && strings.Count(value, "=") > 1 && !slices.ContainsFunc(words, secretWord):
		found = inParameters(value)
	default:
		found = inToken(words, value)
	}
	for i := range found {
		found[i].Name = name
	}
	return found
}

// inToken judges a value that has no parts, but for a scheme such as "Bearer".
func inToken(words []string, value string) []Found {
	scheme, rest, _ := strings.Cut(value, " ")
	if rest != "" && isScheme(scheme) {
		words, value = []string{"AUTH"}, strings.TrimSpace(rest)
	}
	certainty := rate(words, value)
	if certainty == 0 {
		return nil
	}
	found := []Found{{"", value, certainty}}
	// HTTP, npm and Docker keep a login in base64.
	if !slices.Contains(words, "AUTH") && !slices.Contains(words, "PASSWORD") {
		return found
	}
	decoded, err := base64.StdEncoding.DecodeString(value)
	if err != nil || slices.ContainsFunc(decoded, func(c byte) bool { return c <= ' ' || c > '~' }) {
		return found
	}
	user, password, isLogin := strings.Cut(string(decoded), ":")
	if !isLogin {
		user, password = "", user
	}
	return append(found, inLogin(user, password)...)
}

func isScheme(word string) bool {
	return strings.EqualFold(word, "bearer") || strings.EqualFold(word, "basic") || strings.EqualFold(word, "token")
}

// rate is zero for a value that is no credential.
func rate(words []string, value string) Certainty {
	named := slices.ContainsFunc(words, secretWord)
	switch {
	case isPublic(words) || tooShort(value) || isReference(value):
		return 0
	case isIssued(value):
		return Certain
	case isElsewhere(value) || isPlaceholder(value):
		return 0
	case !named && hasToken(value) && !strings.Contains(value, " ") && !namesIdentifier(words):
		return Likely
	case !named || isSetting(words, value) || isLookupKey(words, value):
		return 0
	case isRandom(value):
		return Strong
	case namesPassword(words, value):
		return Likely
	}
	return 0
}

// inURLs judges the login, the path and the parameters of each URL in a text.
func inURLs(text string) (found []Found) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\"'`<>", r) }) {
		_, rest, isURL := strings.Cut(field, "://")
		if !isURL {
			continue
		}
		// People do not escape their passwords, so the login ends at the last "@" that a host can follow.
		if at := strings.LastIndexByte(rest, '@'); at >= 0 {
			user, password, _ := strings.Cut(rest[:at], ":")
			port, _, hasPath := strings.Cut(password, "/")
			if isPort := hasPath && strings.Trim(port, "0123456789") == ""; !strings.ContainsAny(user, "/?") && !isPort {
				found, rest = append(found, inLogin(unescape(user), unescape(password))...), rest[at+1:]
			}
		}
		end := strings.IndexAny(rest+"?", "?;")
		for _, segment := range strings.Split(rest[:end], "/")[1:] {
			if hasToken(segment) && !isCommit(segment) {
				found = append(found, Found{"", segment, Likely})
			}
		}
		found = append(found, inParameters(rest[end:])...)
	}
	return found
}

func unescape(text string) string {
	plain, _ := url.PathUnescape(text) // A stray "%" stands for itself.
	return cmp.Or(plain, text)
}

// inLogin judges a user, which may be a token, and a password.
func inLogin(user, password string) (found []Found) {
	const minUserToken = 16
	if certainty := rate([]string{"TOKEN"}, user); certainty >= Strong || certainty > 0 && password == "" && len(user) >= minUserToken {
		found = append(found, Found{"", user, certainty})
	}
	if password == user || password == "x-oauth-basic" {
		return found
	}
	if certainty := rate([]string{"PASSWORD"}, password); certainty > 0 {
		return append(found, Found{"", password, certainty})
	}
	// Too short to be told from other text, unless it is in its place.
	if password != "" && tooShort(password) && !isPlaceholder(password) && !isElsewhere(password) && !isReference(password) && len(user+password) >= minMixed {
		return append(found, Found{"", user + ":" + password + "@", Likely})
	}
	return found
}

// inParameters judges a query, or a connection string such as "Server=db;Password=x".
func inParameters(text string) (found []Found) {
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '?' || r == '&' || r == ';' }) {
		if name, value, ok := strings.Cut(pair, "="); ok {
			found = append(found, inToken(wordsOf(name), unescape(value))...)
		}
	}
	return found
}

// wordsOf splits DB_PASSWORD, db-password and dbPassword alike.
func wordsOf(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name {
		if !unicode.IsLetter(r) {
			r = ' '
		} else if unicode.IsUpper(r) && unicode.IsLower(previous) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToUpper(r))
		previous = r
	}
	return strings.Fields(spaced.String())
}

func hasAny(words []string, wanted ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains(wanted, strings.TrimSuffix(word, "S")) || slices.Contains(wanted, word)
	})
}

func isPublic(words []string) bool { return hasAny(words, "PUBLIC", "PUBLISHABLE", "PUB", "PUBKEY") }

// namesIdentifier says whether a name explains why its value looks random.
func namesIdentifier(words []string) bool {
	return hasAny(words, "ID", "SID", "UUID", "ARN", "ADDRESS", "CONTRACT", "ACCOUNT", "PROJECT", "BUCKET", "HOST", "DOMAIN", "NAME", "PATH", "DIR", "FILE",
		"ORG", "ORGANIZATION", "TENANT", "MODEL", "DEPLOYMENT", "ENDPOINT", "INSTANCE", "REF",
		"IMAGE", "TAG", "VERSION", "SHA", "COMMIT", "REV", "REVISION", "DIGEST", "CHECKSUM", "HASH", "INTEGRITY", "FINGERPRINT", "CACHE", "CERT", "CERTIFICATE", "CA")
}

// namesPassword says whether a name is enough, for a value that a person could have chosen. "key" and "auth" alone are not.
func namesPassword(words []string, value string) bool {
	const minChosenKey = 16
	last := words[len(words)-1]
	if hasAny([]string{last}, "ID", "EMAIL", "IP", "PORT", "LENGTH", "SIZE", "LIMIT", "COUNT", "AT", "IN", "REF", "SCOPE", "REGION") {
		return false
	}
	if strings.Trim(value, "0123456789.") == "" {
		return hasAny([]string{last}, "PASSWORD", "PASS", "PWD")
	}
	if hasAny(words, "API", "ACCESS", "MASTER", "SIGNING", "ENCRYPTION", "LICENSE", "APIKEY") || len(value) >= minChosenKey && isMixed(value) && !strings.Contains(value, " ") {
		return true
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return secretWord(word) && !hasAny([]string{word}, "KEY", "AUTH", "PRIVATE", "CREDENTIAL")
	})
}

// isRandom says whether a machine made a value.
func isRandom(value string) bool {
	digits := 0
	for _, c := range value {
		if unicode.IsDigit(c) {
			digits++
		}
	}
	isUUID := len(value) == 36 && strings.Count(value, "-") == 4 && isHex(strings.ReplaceAll(value, "-", ""))
	isDense := len(value) >= minRandom && digits >= 2 && strings.ToLower(value) != value && strings.ToUpper(value) != value
	return !strings.Contains(value, " ") && (hasToken(value) || isUUID || isDense)
}

func isHex(text string) bool { return strings.Trim(text, "0123456789abcdefABCDEF") == "" }

func isCommit(text string) bool { return (len(text) == 40 || len(text) == 64) && isHex(text) }

// issuers are the starts of tokens that say who issued them.
var issuers = []string{"ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "xoxa-", "xoxb-", "xoxp-", "xapp-", "npm_", "pypi-", "sk-", "sk_live_", "sk_test_",
	"rk_live_", "whsec_", "AKIA", "ASIA", "AIza", "GOCSPX-", "ya29.", "hf_", "hvs.", "dop_v1_", "dckr_pat_", "shpat_", "SG.", "gsk_", "tskey-", "lin_api_", "AGE-SECRET-KEY-"}

func isIssued(value string) bool {
	const minPiece = 12
	i := slices.IndexFunc(issuers, func(prefix string) bool { return strings.HasPrefix(value, prefix) })
	if i < 0 || len(value) < minRandom || strings.Contains(value, " ") {
		return false
	}
	pieces := strings.FieldsFunc(value[len(issuers[i]):], func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.ContainsFunc(pieces, func(piece string) bool {
		return len(piece) >= minPiece && (isMixed(piece) || len(piece) >= minRandom) && strings.Trim(piece, "xX0") != ""
	})
}

// isElsewhere says whether a value only leads to a credential: as a path, a template's variable or ciphertext.
func isElsewhere(value string) bool {
	if slices.ContainsFunc([]string{"./", "../", "//", "~/", "{{", "<", "%(", "env(", "!", "ENC[", "ENC(", "encrypted:", "vault:", "arn:"}, func(start string) bool {
		return strings.HasPrefix(value, start) && (len(start) > 1 || !isMixed(value))
	}) {
		return true
	}
	return strings.Contains(value, "${") || strings.Contains(value, "[REDACTED:") || strings.HasPrefix(value, "/") && !isRandom(value) ||
		slices.ContainsFunc([]string{".json", ".pem", ".key", ".txt", ".p12", ".jks", ".crt"}, func(end string) bool { return strings.HasSuffix(value, end) })
}

// fillers are the words that placeholders and well-known passwords are made of.
var fillers = strings.Fields(`A ACCESS ADMIN API APP AUTH BAR CHANGE CHANGEIT CHANGEME CLIENT DB DEFAULT DEV DEVELOPMENT DISABLED DUMMY EXAMPLE FALSE FOO GOES GUEST HERE IN INSECURE IS JWT KEY LOCAL
	LOCALHOST ME MINIO MINIOADMIN MY MYPASSWORD MYSECRET MYSQL NONE NOT NULL ONLY OPTIONAL PASS PASSWD PASSWORD PLEASE POSTGRES PRODUCTION PROD PW REDIS REQUIRED ROOT SAMPLE SECRET SESSION SET
	SK SOME TEST TESTING THE THIS TODO TOKEN TRUE UNDEFINED UNSET USER VALUE WORDPRESS`)

// isPlaceholder says whether a value waits to be replaced, or is one that every tutorial uses.
func isPlaceholder(value string) bool {
	const maxDigits = 3
	words := wordsOf(value)
	if isRandom(value) || len(words) == 0 {
		return strings.Trim(value, "*.-0") == ""
	}
	if hasAny(words, "YOUR", "CHANGEME", "PLACEHOLDER", "REPLACE", "REPLACEME", "INSERT") || strings.Contains(strings.ToLower(value), "xxxx") {
		return true
	}
	digits := strings.Map(func(r rune) rune {
		if unicode.IsDigit(r) {
			return r
		}
		return -1
	}, value)
	return len(digits) <= maxDigits && !slices.ContainsFunc(words, func(word string) bool { return !slices.Contains(fillers, word) })
}
