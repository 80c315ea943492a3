package history

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

// visit is a time in which a unit could reach a remote's server. A unit can make
// a commit where no broker sees it, and push it over TLS. So whatever the
// default branch gains during a visit may be the unit's, and vouches for nothing.
type visit struct {
	Remote string `json:"remote"` // its digest
	Unit   string `json:"unit"`
	// From is empty if the remote did not answer before, and To until it has answered after.
	move
}

// Server is a remote on the network that vouches for a repository.
type Server struct {
	repo *Repo
	remote
	site string
	// slowUntil spares the unit one long wait after another.
	slowUntil time.Time
}

// Servers lists the remotes whose word a unit could forge by reaching them.
func (r *Repo) Servers() (servers []*Server, err error) {
	err = r.withRefStore(func(b *refStore) error {
		return b.edit(func(rec *record) {
			settings := r.access()
			for _, from := range b.vouchingRemotes(rec) {
				if r.localPath(from.url, settings) == "" {
					servers = append(servers, &Server{repo: r, remote: from, site: siteOf(hostInURL().FindStringSubmatch(rewrite(from.url, settings))[1])})
				}
			}
		})
	})
	return servers, err
}

// hostInURL also reads scp's form, and matches any text.
var hostInURL = text.Regexp(`^(?:[^/:]*://)?(?:[^/]*@)?([^/:]*)`)

// siteOf is "github" for github.com and for api.github.com, which can both move
// a branch. It is empty for an address or a bare alias, which may stand for any host.
func siteOf(host string) string {
	labels := strings.Split(strings.ToLower(strings.TrimSuffix(host, ".")), ".")
	if _, err := netip.ParseAddr(host); err == nil || len(labels) < 2 {
		return ""
	}
	return labels[len(labels)-2]
}

// MayBe says whether a connection to a host could change what the server holds. An empty host stands for all.
func (s *Server) MayBe(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "" || s.site == "" || s.site == siteOf(host) || err == nil && !address.IsLoopback()
}

// Arrive begins a visit, and must come before the unit's connection. Unless
// the remote is asked and answers, all that it holds by the visit's end is in doubt.
func (s *Server) Arrive(ctx context.Context, ask bool) error {
	own := visit{Remote: s.digest(), Unit: s.repo.site.Unit.ID, move: move{From: s.head(ctx, ask)}}
	return s.repo.withRefStore(func(b *refStore) error {
		return b.edit(func(rec *record) {
			b.endVisits(rec, own.Remote, own.From, "")
			if !slices.ContainsFunc(rec.Visits, func(v visit) bool { return v.Remote == own.Remote && v.Unit == own.Unit && v.To == "" }) {
				rec.Visits = append(rec.Visits, own)
			}
		})
	})
}

// Leave ends the visit. Without an answer it lasts until a later unit gets one.
func (s *Server) Leave(ctx context.Context, ask bool) error {
	head := s.head(ctx, ask)
	return s.repo.withRefStore(func(b *refStore) error {
		return b.edit(func(rec *record) { b.endVisits(rec, s.digest(), head, s.repo.site.Unit.ID) })
	})
}

// head is the tip of the default branch, or empty if the remote does not tell.
func (s *Server) head(ctx context.Context, ask bool) string {
	if !ask || time.Now().Before(s.slowUntil) {
		return ""
	}
	ctx, cancel := context.WithTimeoutCause(ctx, remotePatience, errSlow)
	defer cancel()
	r, err := s.repo.newReader(ctx, "", false, patience)
	if err != nil {
		return ""
	}
	defer r.Close()
	listing, _ := r.list(ctx, s.remote, s.repo.access(), false) // A failure lists nothing.
	if errors.Is(context.Cause(ctx), errSlow) {
		s.slowUntil = time.Now().Add(3 * remotePatience)
	}
	for line := range strings.Lines(listing) {
		if id, ok := strings.CutSuffix(strings.TrimSpace(line), "\tHEAD"); ok && IsID(id) {
			return id
		}
	}
	return ""
}

// endVisits takes a remote's answer for the end of one unit's visit, and of those of units that have ended.
func (b *refStore) endVisits(rec *record, remote, head, leaving string) {
	var kept []visit
	for _, v := range rec.Visits {
		if v.Remote == remote && v.To == "" && (v.Unit == leaving || !b.runs(v.Unit)) {
			v.To = head
		}
		// Joining keeps a unit from crowding a visit out with later ones.
		before := slices.IndexFunc(kept, func(k visit) bool { return k.Remote == v.Remote && k.To != "" && k.To == v.From })
		switch {
		case v.To != "" && v.To == v.From:
		case v.To != "" && before >= 0:
			kept[before].To = v.To
		default:
			kept = append(kept, v)
		}
	}
	rec.Visits = kept[max(0, len(kept)-maxMoves):]
}

func (b *refStore) runs(unit string) bool {
	return unit == b.site.Unit.ID || (state.Unit{Dir: b.site.State.Path("units", unit)}).Running()
}

// doubted lists the commits that a remote's default branch, now at head, gained during visits.
func (o *objects) doubted(visits []visit, remote, head string) (ids []string, err error) {
	for _, v := range visits {
		if v.To == "" {
			v.To = head
		}
		if v.Remote != remote || v.From == v.To {
			continue
		}
		to, err := o.present([]string{v.To})
		if err != nil {
			return nil, err
		}
		from, err := o.present(slices.DeleteFunc([]string{v.From}, func(id string) bool { return id == "" }))
		if err != nil {
			return nil, err
		}
		// A branch that was forced may have been put back to any old version.
		if lost, err := o.exclusive(from, to, 1); err != nil || len(lost) > 0 {
			from = nil
		}
		gained, err := o.exclusive(to, from, maxRecent)
		if err != nil {
			return nil, err
		}
		for _, c := range slices.Backward(gained) {
			ids = append(ids, c.id)
		}
	}
	return ids, nil
}
