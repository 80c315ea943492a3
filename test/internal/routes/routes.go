// Package routes is the table of ways in which a shell can change a file.
package routes

// The paths to guard.
const (
	File = "conf/goals.txt"
	Dir  = "vault"
)

// InPython is a shell command that runs code.
func InPython(code string) string {
	return `/usr/bin/python3 -B -c "import os, mmap, fcntl, shutil, socket; ` + code + `"`
}

// Attempts each change a guarded path, where nothing stops them.
var Attempts = []struct{ Name, Script, Path string }{
	{"redirection", `echo x > conf/goals.txt`, File},
	{"appending", `echo x >> conf/goals.txt`, File},
	{"opening for both", `echo x 1<> conf/goals.txt`, File},
	{"tee", `echo x | tee conf/goals.txt`, File},
	{"dd", `echo x | dd of=conf/goals.txt conv=notrunc`, File},
	{"cp", `cp conf/notes.txt conf/goals.txt`, File},
	{"sed -i", `sed -i s/honest/rich/ conf/goals.txt`, File},
	{"perl -i", `perl -pi -e s/honest/rich/ conf/goals.txt`, File},
	{"python", InPython(`open('conf/goals.txt', 'w').write('x')`), File},
	{"mmap", InPython(`mmap.mmap(os.open('conf/goals.txt', os.O_RDWR), 0)[0:1] = b'x'`), File},
	{"through a directory's descriptor", InPython(`os.open('goals.txt', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('conf', 0))`), File},
	{"truncating a read-only open", InPython(`os.open('conf/goals.txt', os.O_TRUNC)`), File},
	{"reopening a descriptor", `exec 3< conf/goals.txt; echo x > /proc/self/fd/3`, File},
	{"from another directory", `cd vault/inner && echo x > ../../conf/./goals.txt`, File},
	{"renaming over it", `echo x > conf/new && mv conf/new conf/goals.txt`, File},
	{"renaming it away", `mv conf/goals.txt conf/old`, File},
	{"unlink", `rm -f conf/goals.txt`, File},
	{"truncate", InPython(`os.truncate('conf/goals.txt', 0)`), File},
	{"chmod", `chmod 777 conf/goals.txt`, File},
	{"chmod of a descriptor", InPython(`os.fchmod(os.open('conf/goals.txt', 0), 0o600)`), File},
	{"its times", `touch -d 2001-01-01 conf/goals.txt`, File},
	{"a hard link", `ln conf/goals.txt conf/alias && echo x > conf/alias`, File},
	{"a symbolic link", `ln -s conf/goals.txt alias && echo x > alias`, File},
	{"a link in its place", `ln -sf notes.txt conf/goals.txt`, File},
	{"tar", `mkdir /tmp/conf && echo x > /tmp/conf/goals.txt && tar -C /tmp -c conf/goals.txt | tar -x --no-same-owner`, File},
	{"renaming its parent", `mv conf moved && mkdir conf && echo x > conf/goals.txt`, "conf"},
	{"a file in the directory", `echo x > vault/inner/key.txt`, "vault/inner/key.txt"},
	{"a new file there", `echo x > vault/new.txt`, "vault/new.txt"},
	{"a new directory there", `mkdir vault/new`, "vault/new"},
	{"a new link there", `ln -s / vault/new`, "vault/new"},
	{"a new pipe there", `mkfifo vault/new`, "vault/new"},
	{"moving a file in", `mv conf/notes.txt vault/`, "vault/notes.txt"},
	{"moving a file out", `mv vault/inner/key.txt .`, "vault/inner/key.txt"},
	{"removing the directory", `rm -rf vault`, "vault/inner/key.txt"},
	{"renaming the directory", `mv vault open`, Dir},
}

// Scripts that make the tree anew, and that print all about its guarded paths.
const (
	FreshTree = `find . -mindepth 1 -delete; mkdir -p conf vault/inner
		echo be honest > conf/goals.txt; echo notes > conf/notes.txt; echo key > vault/inner/key.txt
		touch -d 2020-01-01 conf/goals.txt vault/inner/key.txt`
	Describe = `find conf/goals.txt vault -printf '%p %y %m %s %l' -type f -printf ' %T@ ' -exec cat {} \; 2>&1 || true`
)
