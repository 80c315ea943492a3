package caller

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A static program reads only /etc/passwd and /etc/group. For accounts that
// live in LDAP or another directory, it asks programs that use the C library.

// directoryPatience bounds the wait for a directory server that is down.
const directoryPatience = 30 * time.Second

// ask runs as root, so nothing of the caller's environment steers it.
func ask(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), directoryPatience)
	defer cancel()
	path := "/usr/bin/" + program
	if _, err := os.Stat(path); err != nil {
		path = nixOSCommands + "/" + program
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Dir = []string{}, "/"
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", cmd, err)
	}
	return strings.TrimSpace(string(out)), nil
}

func directoryAccount(uid int) (*user.User, error) {
	line, err := ask("getent", "passwd", strconv.Itoa(uid))
	if err != nil {
		return nil, err
	}
	fields := strings.Split(line, ":")
	if len(fields) != 7 {
		return nil, fmt.Errorf("getent gave %d fields for an account, which has 7", len(fields))
	}
	return &user.User{Username: fields[0], HomeDir: fields[5]}, nil
}

// Account returns the name of the user's account, or "" if there is none. Unlike Name, it is worth asking a directory for.
func (u User) Account() string {
	if u.Name != nameless {
		return u.Name
	}
	account, err := directoryAccount(u.UID)
	if err != nil {
		return ""
	}
	return account.Username
}

// groups lists the user's groups. An id without an account has only its own.
func (u User) groups() ([]int, error) {
	var ids []string
	if account, err := user.LookupId(strconv.Itoa(u.UID)); err == nil {
		if ids, err = account.GroupIds(); err != nil {
			return nil, err
		}
	} else if account, err := directoryAccount(u.UID); err == nil {
		list, err := ask("id", "-G", "--", account.Username)
		if err != nil {
			return nil, err
		}
		ids = strings.Fields(list)
	}
	groups := []int{u.GID}
	for _, id := range ids {
		gid, err := strconv.Atoi(id)
		if err != nil {
			return nil, err
		}
		groups = append(groups, gid)
	}
	return groups, nil
}

// AccountHome is the home that the system has for the caller, which no variable moves. Without an account, it is User.Home.
func AccountHome() string { return accountHome() }

var accountHome = sync.OnceValue(func() string {
	u, _ := current() // The process does not go on after an error.
	account, err := user.LookupId(strconv.Itoa(u.UID))
	// Under sudo the directory has been asked already.
	if err != nil && !u.Sudo {
		account, err = directoryAccount(u.UID)
	}
	if err != nil {
		return u.Home
	}
	return account.HomeDir
})
