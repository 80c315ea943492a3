package rules

import (
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
)

// leftOut keeps the place of what cannot be shown even in part. Git leaves comments where they are.
const leftOut = "# A credential is left out here."

// Conceal returns a repository's configuration without its credentials, and otherwise byte for byte.
func Conceal(config []byte) []byte {
	shown := make([]byte, 0, len(config))
	for piece := range gitdir.Pieces(string(config)) {
		shown = append(shown, conceal(piece).Text...)
	}
	return shown
}

// Reveal takes what a unit made of Conceal(host), and puts the credentials back into those
// lines that are still as they were shown. The result has yet to be checked.
func Reveal(host, units []byte) []byte {
	originals := map[gitdir.Piece][]string{}
	concealed := map[gitdir.Piece]bool{}
	for piece := range gitdir.Pieces(string(host)) {
		shown := conceal(piece)
		originals[meaning(shown)] = append(originals[meaning(shown)], piece.Text)
		if shown.Text != piece.Text {
			concealed[meaning(shown)] = true
		}
	}
	pieces := slices.Collect(gitdir.Pieces(string(units)))
	// A header with a login would lend it to whatever the unit has put below.
	for _, piece := range pieces {
		if piece.Kind == gitdir.Assignment && originals[meaning(piece)] == nil {
			delete(concealed, gitdir.Piece{Kind: gitdir.Header, Section: piece.Section})
		}
	}
	var revealed []byte
	for _, piece := range pieces {
		if shown := meaning(piece); concealed[shown] && len(originals[shown]) > 0 {
			piece.Text, originals[shown] = originals[shown][0], originals[shown][1:]
		}
		revealed = append(revealed, piece.Text...)
	}
	return revealed
}

// meaning drops the spelling, which git may change when it rewrites a line.
func meaning(piece gitdir.Piece) gitdir.Piece {
	if piece.Kind != gitdir.Comment {
		piece.Text = ""
	}
	return piece
}

// conceal returns a piece as the unit is to see it.
func conceal(piece gitdir.Piece) gitdir.Piece {
	if piece.Kind == gitdir.Space {
		return piece
	}
	shown := piece
	shown.Section = WithoutLogins(piece.Section)
	// The name of a branch is in plain sight anyway, whatever it looks like.
	isBranch := strings.HasPrefix(piece.Section, "branch.")
	secretSection := !isBranch && holdsCredential(shown.Section)
	if secretSection {
		shown.Section = "concealed"
	}
	nothing := gitdir.Piece{Kind: gitdir.Comment, Text: leftOut, Section: shown.Section}
	switch piece.Kind {
	case gitdir.Header:
		if shown.Section != piece.Section {
			shown.Text = gitdir.FormatHeader(shown.Section)
		}
	case gitdir.Assignment:
		_, _, name := piece.Parts()
		if isBranch && (name == "merge" || strings.HasSuffix(name, "-merge-base")) {
			shown.Key = shown.Section + "." + name
			return shown
		}
		shown.Setting = gitdir.Setting{Key: shown.Section + "." + name, Value: WithoutLogins(piece.Value)}
		if secretSection || isCredential(shown.Setting) {
			return nothing
		}
		if shown.Value != piece.Value || strings.ContainsAny(piece.Text, "#;") && holdsCredential(piece.Text) {
			shown.Text = shown.Format()
		}
	default:
		if holdsCredential(piece.Text) {
			return nothing
		}
	}
	return shown
}

func holdsCredential(text string) bool { return credential.InGitSetting("", text) }

func isCredential(s gitdir.Setting) bool {
	// A helper that is a line of shell can spell a password in any way.
	isScript := s.Name() == "credential.helper" && strings.HasPrefix(s.Value, "!") && strings.Contains(s.Value, "password=")
	return isScript || s.Name() == "http.extraheader" && s.Value != "" || credential.InGitSetting(s.Name(), s.Value)
}

// logins matches all that stands before the host of a web address, and the password in any other.
var logins = text.Regexp(`(?i)(https?://)[^/\s]*@|(://[^/\s:@]*):[^/\s]*(@)`)

// bareLogin matches the login of a proxy, which needs no scheme.
var bareLogin = text.Regexp(`^[^/\s:@]+:[^/\s]+@([\w.-]+(:\d+)?/?)$`)

// WithoutLogins returns text with its addresses as a unit sees them.
func WithoutLogins(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	return bareLogin().ReplaceAllString(logins().ReplaceAllString(text, "$1$2$3"), "$1")
}
