package judge

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

var workspaceRule = policy.Rule{Pattern: "permissions of the workspace", Origin: policy.Origin{Source: "built in"}}

// checkAccess keeps the unit from changing who may use a directory that leads to a guarded path. Closed, it
// has git skip its hooks; opened, it lets others replace what is in it. Tools that copy a tree set what is there already.
func (q *question) checkAccess() error {
	if q.Op != fileop.Alter || q.Sets.Property == fileop.Other {
		return nil
	}
	r, pinned := q.to.at.Refusal()
	pinned = pinned && r.Kind == mounts.Pin || r.Way && q.plan.Mounts(q.Path)
	isRoot := q.Path == q.plan.Workspace()
	if !pinned && rules.Is(q.Name, ".git") && q.plan.GuardsGit() && !q.repos.Owns(q.plan, q.Path) {
		r, pinned = refuse(q.plan, q.Path, rules.Pointer, "").Refusal, true
	}
	if !pinned && !isRoot {
		return nil
	}
	gains, loses, other, err := accessChange(q.File, q.Sets)
	const owners, othersWrite = 0o700, 0o022
	switch {
	case err != nil:
		return err
	case pinned && (other || loses != 0 || gains&^owners != 0):
		return &Refusal{Refusal: r, Path: q.Path, Detail: "it leads to a guarded path, so its owner and permissions stay as they are"}
	// A copy onto the workspace brings along the mode of its source.
	case isRoot && (other || loses&owners != 0 || gains&othersWrite != 0):
		return refuse(q.plan, q.Path, workspaceRule, "that would close it to you, or let others replace what is guarded in it")
	}
	return nil
}

// changesNothing says whether a change gives a file the mode or the owner that it has, as most of a "chmod -R" or "chown -R" does.
func changesNothing(c *fileop.Change) bool {
	var now unix.Stat_t
	if c.Op != fileop.Alter || unix.Fstat(c.File, &now) != nil {
		return false
	}
	if c.Sets.Property == fileop.Owner {
		return !changesOwner(&now, c.Sets)
	}
	return c.Sets.Property == fileop.Mode && now.Mode&0o7777 == c.Sets.Mode
}

func changesOwner(now *unix.Stat_t, s fileop.Setting) bool {
	return s.UID != -1 && uint32(s.UID) != now.Uid || s.GID != -1 && uint32(s.GID) != now.Gid
}

const accessACL = "system.posix_acl_access"

// accessChange says which bits of its mode an open file would gain and lose, and whether its owner or its ACL would change.
func accessChange(fd int, s fileop.Setting) (gains, loses uint32, other bool, err error) {
	var now unix.Stat_t
	if err := unix.Fstat(fd, &now); err != nil {
		return 0, 0, false, err
	}
	have := now.Mode & 0o7777
	want := have
	switch {
	case s.Property == fileop.Mode:
		want = s.Mode
	case s.Property == fileop.Owner:
		other = changesOwner(&now, s)
	case strings.HasPrefix(s.Name, "system."): // the ACLs of POSIX and of NFS
		value := make([]byte, 64<<10)
		size, err := unix.Getxattr("/proc/self/fd/"+strconv.Itoa(fd), s.Name, value)
		if err != nil && !errors.Is(err, unix.ENODATA) {
			return 0, 0, false, err
		}
		value = value[:max(size, 0)]
		if mode, plain := modeOf(s.Value); plain && s.Name == accessACL {
			want, other = have&^0o777|mode, len(value) > 0
		} else {
			other = !bytes.Equal(value, s.Value) && (len(value) > 0 || len(s.Value) > aclHeader)
		}
	}
	// The bit that hands down a directory's group opens nothing, and copies drop it.
	return want &^ have &^ unix.S_ISGID, have &^ want &^ unix.S_ISGID, other, nil
}

const aclHeader, aclEntry = 4, 8

// modeOf reads an ACL that says no more than a mode does. That is how cp sets one.
func modeOf(acl []byte) (mode uint32, plain bool) {
	if len(acl) != aclHeader+3*aclEntry {
		return 0, false
	}
	for i := range 3 { // The kernel takes only the owner, the group and the others, in that order.
		mode = mode<<3 | uint32(binary.LittleEndian.Uint16(acl[aclHeader+i*aclEntry+2:])&7)
	}
	return mode, true
}
