package remote

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

const (
	maxRefs   = 1_000_000
	maxReport = 1 << 20
)

// destination is a remote that has listed its refs and waits for a push. It is told each
// ref's listed value with the new one, so it refuses to move a ref that someone else has meanwhile.
type destination struct {
	trip *trip
	// refs holds its branches and tags.
	refs map[string]string
	// process is nil for one that was only asked for the list.
	process      *process
	capabilities []string
	// sent says that it may have been given a whole push.
	sent bool
}

func (d *destination) list(id, ref string) error {
	switch {
	case !history.IsID(id) || !strings.HasPrefix(ref, heads) && !strings.HasPrefix(ref, "refs/tags/") || strings.ContainsAny(ref, "^ \n"):
	case len(d.refs) == maxRefs:
		return fmt.Errorf("it has over %d branches and tags", maxRefs)
	default:
		d.refs[ref] = id
	}
	return nil
}

// openListing is for a unit that may not push, so that git there can say what it would have done.
func (t *trip) openListing() (*destination, error) {
	d := &destination{trip: t, refs: map[string]string{}}
	return d, t.lines(func(line string) error {
		id, ref, _ := strings.Cut(line, "\t")
		return d.list(id, ref)
	}, "ls-remote", "--heads", "--tags", defaultName)
}

func (t *trip) openDestination() (*destination, error) {
	d := &destination{trip: t, refs: map[string]string{}}
	open := d.openStream
	if parseAddress(t.url).isWeb() {
		open = d.openWeb
	}
	if err := t.following(open); err != nil {
		return nil, err
	}
	d.process.answered()
	d.process.await(false)
	return d, nil
}

func (d *destination) hangUp() {
	if d.process == nil {
		return
	}
	if !d.sent && !d.process.stateless {
		_ = d.process.say(flush) // It may have hung up first.
	}
	d.process.stop(lastWords)
}

// send returns, for each ref that the remote has answered for, why it refused that, or "".
func (d *destination) send(attempts []*attempt, o order) (results map[string]string, err error) {
	d.process.await(true)
	results = map[string]string{}
	report := func(line string) {
		status, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		ref, why, _ := strings.Cut(rest, " ")
		if !slices.ContainsFunc(attempts, func(a *attempt) bool { return a.Ref == ref }) {
			return
		}
		if status == "ok" {
			results[ref] = ""
		} else if why != "expecting report" {
			results[ref] = cmp.Or(strings.Trim(why, `"`), "refused")
		}
	}
	if d.process.stateless {
		err = d.sendWeb(attempts, o, report)
	} else {
		err = d.sendStream(attempts, o, report)
	}
	if err != nil && len(results) < len(attempts) {
		return results, d.process.fail(err)
	}
	return results, nil
}

func (d *destination) openStream() (err error) {
	t := d.trip
	if d.process, err = t.dial(parseAddress(t.url), cmp.Or(t.setting("receivepack"), receivePack)); err != nil {
		return err
	}
	err = newPackets(d.process).each(func(content []byte) error {
		line, capabilities, first := strings.Cut(strings.TrimSuffix(string(content), "\n"), "\x00")
		if first {
			d.capabilities = strings.Fields(capabilities)
		}
		id, ref, _ := strings.Cut(line, " ")
		if id == "ERR" {
			return errors.New(ref)
		}
		return d.list(id, ref)
	})
	if err != nil {
		return d.process.fail(err)
	}
	return nil
}

// sendStream speaks to receive-pack itself, since git would open a second connection.
func (d *destination) sendStream(attempts []*attempt, o order, report func(string)) error {
	needed := map[string]bool{"report-status": true, "atomic": o.Atomic, "push-options": len(o.Options) > 0}
	var used []string
	for _, name := range []string{"report-status", "atomic", "push-options", "side-band-64k", "quiet", "object-format=" + d.trip.format()} {
		isNeeded, optional := needed[name]
		switch has := slices.Contains(d.capabilities, name); {
		case has && (isNeeded || !optional):
			used = append(used, name)
		case isNeeded:
			return fmt.Errorf("it does not support %s", name)
		}
	}
	var commands []string
	var revisions strings.Builder
	for _, a := range attempts {
		commands = append(commands, cmp.Or(a.from, strings.Repeat("0", len(a.ID)))+" "+a.ID+" "+a.Ref)
		revisions.WriteString(a.revisions())
	}
	commands[0] += "\x00 " + strings.Join(used, " ")
	request := section(commands...)
	if len(o.Options) > 0 {
		request += section(o.Options...)
	}
	pack, err := d.trip.offline(d.trip.ctx, "pack-objects", "--revs", "--stdout", "--quiet")
	if err != nil {
		return err
	}
	if !slices.Contains(d.capabilities, "no-thin") {
		pack.Args = append(pack.Args, "--thin")
	}
	if slices.Contains(d.capabilities, "ofs-delta") {
		pack.Args = append(pack.Args, "--delta-base-offset")
	}
	pack.Stdin, pack.Stdout = strings.NewReader(revisions.String()), d.process
	if err := d.process.say(request); err != nil {
		return err
	}
	// A remote that has refused early has said why, and one that waits for more must be told that none comes.
	packErr := command.Run(pack)
	if d.sent = packErr == nil; !d.sent {
		d.process.in.Close()
	}
	if err := d.readReport(slices.Contains(used, "side-band-64k"), report); err != nil {
		return cmp.Or(packErr, err)
	}
	return packErr
}

// revisions names what an attempt sends, as git reads that from stdin.
func (a *attempt) revisions() string {
	return strings.Join(append([]string{a.ID}, a.known...), "\n^") + "\n"
}

func (d *destination) readReport(inBands bool, report func(string)) error {
	answers := newPackets(d.process)
	if inBands {
		var data, message []byte
		tell := func(all bool) {
			for len(message) > 0 {
				end := bytes.IndexAny(message, "\r\n")
				if end < 0 && !all && len(message) < maxLine {
					return
				} else if end < 0 {
					end = len(message) - 1
				}
				if line := strings.TrimRight("remote: "+string(message[:end+1]), "\n "); message[end] != '\r' && !isMeter(line) {
					d.trip.tell(line)
				}
				message = message[end+1:]
			}
		}
		err := answers.each(func(content []byte) error {
			switch {
			case len(content) == 0 || len(data) > maxReport:
				return errNotGit
			case content[0] == 1:
				data = append(data, content[1:]...)
			default:
				message = append(message, content[1:]...)
				tell(false)
			}
			return nil
		})
		if tell(true); err != nil && len(data) == 0 {
			return err
		}
		answers = newPackets(bytes.NewReader(data))
	}
	return answers.each(func(content []byte) error {
		report(string(content))
		return nil
	})
}

func (d *destination) openWeb() (err error) {
	settings := gitdir.Settings{{Key: "advice.graftfiledeprecated", Value: "false"}}
	if d.process, err = d.trip.startWeb(settings...); err != nil {
		return err
	}
	p := d.process
	p.stateless = true
	// Progress is the only sign that a large pack is moving.
	err = p.option("progress true")
	if err == nil {
		err = p.say("list for-push\n")
	}
	if err == nil {
		err = p.block(func(line string) error {
			id, ref, _ := strings.Cut(line, " ")
			return d.list(id, ref)
		})
	}
	if err != nil {
		return p.fail(err)
	}
	return nil
}

// option sets one in a remote helper.
func (p *process) option(words string) error {
	if err := p.say("option " + words + "\n"); err != nil {
		return err
	}
	answer, err := p.line()
	if err == nil && answer != "ok" {
		return fmt.Errorf("the host's git does not support the option %s", words)
	}
	return err
}

// block reads a remote helper's answer, which ends with an empty line.
func (p *process) block(visit func(line string) error) error {
	for {
		line, err := p.line()
		if err != nil || line == "" {
			return err
		}
		if err := visit(line); err != nil {
			return err
		}
	}
}

func (d *destination) sendWeb(attempts []*attempt, o order, report func(string)) error {
	p := d.process
	err := d.graft(attempts)
	if o.Atomic && err == nil {
		err = p.option("atomic true")
	}
	for _, option := range o.Options {
		if err == nil {
			err = p.option("push-option " + option)
		}
	}
	if err != nil {
		return err
	}
	var batch strings.Builder
	for _, a := range attempts {
		fmt.Fprintf(&batch, "push +%s:%s\n", a.ID, a.Ref)
	}
	if err := p.say(batch.String() + "\n"); err != nil {
		return err
	}
	d.sent = true
	return p.block(func(line string) error {
		report(line)
		return nil
	})
}

// graft has git stop at the commits that the push builds on. It would look for them from the remote's tips, in a history that we have only part of.
func (d *destination) graft(attempts []*attempt) error {
	tips := branchTips(d.refs)
	var inner []string
	for _, a := range attempts {
		inner = append(inner, slices.DeleteFunc(slices.Clone(a.known), func(id string) bool { return slices.Contains(tips, id) })...)
	}
	if len(inner) == 0 {
		return nil
	}
	slices.Sort(inner)
	inner = slices.Compact(inner)
	var grafts strings.Builder
	for _, tip := range tips {
		fmt.Fprintln(&grafts, tip, strings.Join(inner, " "))
	}
	return d.trip.write("info/grafts", grafts.String()+strings.Join(inner, "\n")+"\n")
}
