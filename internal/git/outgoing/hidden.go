package outgoing

import (
	"context"
	"slices"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	// A part of a hidden file is substantial if it has half of the pieces that the remote lacks, or partLetters letters.
	partLetters = 256
	// Fewer than minPieces may be chance.
	minPieces = 8
)

// exactCopy is an object that is a hidden file's whole content.
type exactCopy struct {
	// of is the hidden file's path on the host.
	of, id string
	at     *place
}

// sightedPiece is where a piece was first seen, and how many others had been by then.
type sightedPiece struct {
	at    *place
	order int
}

// hiddenFound gathers what would leave of hidden files. Pieces add up over all of a push, however they are spread.
type hiddenFound struct {
	index  *hiddenIndex
	copies []exactCopy
	pieces map[uint64]sightedPiece
	// public holds the pieces that the remote has.
	public map[uint64]bool
}

// begin returns what an object's content is to be written to, before end is called.
func (h *hiddenFound) begin(at *place) *fingerprint {
	if h.pieces == nil {
		h.pieces, h.public = map[uint64]sightedPiece{}, map[uint64]bool{}
	}
	return newFingerprint(h.index.sieve, func(piece uint64) {
		if _, hidden := h.index.pieces[piece]; hidden && h.pieces[piece].at == nil {
			h.pieces[piece] = sightedPiece{at, len(h.pieces)}
		}
	})
}

func (h *hiddenFound) end(ctx context.Context, f *fingerprint, id string, at *place) error {
	if err := h.index.addSize(ctx, f.size); err != nil {
		return err
	}
	if o := h.index.bySum[f.digest()]; o != nil {
		h.copies = append(h.copies, exactCopy{o.path, id, at})
	}
	return nil
}

// author says whose an object is.
type author int

const (
	byUnit author = iota
	// byUser is for a commit that no unit made, and asTemplate for a file such as .env.example in one.
	byUser
	asTemplate
)

// leak returns where a substantial part of an original begins, or nil. The user's own files may well share much with
// a hidden one, as the settings for two sites do. So those count only if they hold all of it, and what they show is not hidden.
func (h *hiddenFound) leak(o *original, authorOf func(*place) author) *place {
	var private int
	var counts [asTemplate + 1]int
	var first [asTemplate + 1]sightedPiece
	for _, piece := range o.pieces {
		if h.public[piece] {
			continue
		}
		private++
		if seen := h.pieces[piece]; seen.at != nil {
			by := authorOf(seen.at)
			if counts[by] == 0 || seen.order < first[by].order {
				first[by] = seen
			}
			counts[by]++
		}
	}
	n := counts[byUnit]
	switch {
	case counts[byUser] >= minPieces && counts[byUser] == private:
		return first[byUser].at
	case n >= minPieces && (2*n >= private-counts[byUser]-counts[asTemplate] || n<<o.thinning >= partLetters):
		return first[byUnit].at
	}
	return nil
}

// mayLeak says that enough of an original would leave for it to matter, once it is known what the remote has.
func (h *hiddenFound) mayLeak(o *original) bool {
	n := 0
	for _, piece := range o.pieces {
		if h.pieces[piece].at != nil && !h.public[piece] {
			n++
		}
	}
	return n >= minPieces
}

// excusePublic takes away what the remote has, and returns the originals of which something is left.
func (k *check) excusePublic(suspects []*original) ([]*original, error) {
	h := &k.hidden
	var paths []string
	addHidden := func(host string) {
		if name, inside := safefs.Rel(k.push.WorkTree, host); inside {
			paths = append(paths, name)
		}
	}
	for _, c := range h.copies {
		paths = append(paths, c.at.path)
		addHidden(c.of)
	}
	for _, o := range suspects {
		addHidden(o.path)
	}
	for _, seen := range h.pieces {
		paths = append(paths, seen.at.path)
	}
	err := k.searchPublic(paths, func(id, content string) bool {
		before := len(h.public)
		newFingerprint(h.index.sieve, func(piece uint64) {
			if _, hidden := h.index.pieces[piece]; hidden {
				h.public[piece] = true
			}
		}).cut([]byte(content))
		h.copies = slices.DeleteFunc(h.copies, func(c exactCopy) bool { return c.id == id })
		if len(h.public) > before {
			suspects = slices.DeleteFunc(suspects, func(o *original) bool { return !h.mayLeak(o) })
		}
		return len(h.copies)+len(suspects) > 0
	})
	return suspects, err
}

func (k *check) judgeHidden() error {
	h := &k.hidden
	var suspects []*original
	if len(h.pieces) >= minPieces {
		suspects = slices.DeleteFunc(slices.Clone(h.index.originals), func(o *original) bool { return !h.mayLeak(o) })
	}
	if len(h.copies)+len(suspects) == 0 {
		return nil
	}
	suspects, err := k.excusePublic(suspects)
	if err != nil {
		return err
	}
	for _, c := range h.copies {
		if k.authorOf(c.at) != asTemplate {
			return k.refusal(HiddenRule, "the content of the hidden file "+k.shown(c.of), c.at)
		}
	}
	for _, o := range suspects {
		if at := h.leak(o, k.authorOf); at != nil {
			return k.refusal(HiddenRule, "text of the hidden file "+k.shown(o.path), at)
		}
	}
	return nil
}

func (k *check) authorOf(at *place) author {
	switch {
	case k.history == nil || !k.history.IsOthers(at.commit):
		return byUnit
	case credential.IsTemplate(at.path) && !k.hides(at.path):
		return asTemplate
	}
	return byUser
}

// shown names a path of the host for the unit.
func (k *check) shown(host string) string {
	if name, inside := safefs.Rel(k.unit.Workspace, host); inside {
		host = name
	}
	return text.Line(host)
}
