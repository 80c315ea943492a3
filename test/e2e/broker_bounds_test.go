package e2e

import (
	"testing"

	"agent-supervisor/internal/rig"
)

// underEachScope runs a Python program on the host, and then wants the same output from units whose reads the broker does and does not make.
func underEachScope(t *testing.T, program, want string) {
	rootedAndRootless(t, "touch key", func(t *testing.T, r *rig.Rig) {
		r.Write("program.py", program)
		const script = `cd $(mktemp -dp .); python3 ../program.py`
		wantText(t, "the host", r.Host(script), want)
		r.Shell(script).Want(0, "nothing blocked").Prints(want)
		r.Shell(script, "--hide", "key").Want(0, "nothing blocked").Prints(want)
	})
}

func TestAnOpenWithNoRoomForItsDescriptorHasNoEffect(t *testing.T) {
	underEachScope(t, `import errno, os, resource
with open("kept", "w") as f: f.write("content")
os.mkfifo("pipe")
spare = os.open(".", 0)
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
try:
    while True: os.dup(0)
except OSError: pass
for name, flags in ("kept", os.O_WRONLY | os.O_TRUNC), ("new", os.O_WRONLY | os.O_CREAT), ("pipe", os.O_WRONLY), ("pipe", 0), ("kept", 0):
    try: os.open(name, flags)
    except OSError as e: print(errno.errorcode[e.errno], end=" ")
os.close(spare)
print(sorted(os.listdir()), os.path.getsize("kept"), os.open("new", os.O_WRONLY | os.O_CREAT) == spare)
`, "EMFILE EMFILE EMFILE EMFILE EMFILE ['kept', 'pipe'] 7 True\n")
}

func TestTruncateKeepsToItsCallersLimit(t *testing.T) {
	underEachScope(t, `import errno, os, resource, signal
with open("f", "w") as f: f.write("x" * 9000)
signal.signal(signal.SIGXFSZ, lambda *_: print("signal", end=" "))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
for size in 8000, 8001, 10, 4096:
    try: os.truncate("f", size)
    except OSError as e: print(errno.errorcode[e.errno], end=" ")
print(os.path.getsize("f"))
`, "signal EFBIG 4096\n")
}

// waits has a child open a FIFO, and returns once that is in the call.
const waits = `import errno, os, signal, subprocess, threading, time
def waits(name, flags):
    child = os.fork()
    if child == 0:
        fd = os.open(name, flags)
        if flags: os.write(fd, b"sent")
        os._exit(0)
    while open(f"/proc/{child}/stat").read().split()[2] not in "SD": pass
    time.sleep(0.02)
    return child
`

func TestAKilledOpenerOfAFIFOLeavesNoPeer(t *testing.T) {
	underEachScope(t, waits+`os.mkfifo("pipe")
seen = set()
for _ in range(10):
    child = waits("pipe", os.O_RDONLY)
    os.kill(child, signal.SIGKILL); os.wait()
    try: os.close(os.open("pipe", os.O_WRONLY | os.O_NONBLOCK))
    except OSError as e: seen.add(errno.errorcode[e.errno])
    else: seen.add("a reader")
    child = waits("pipe", os.O_WRONLY)
    os.kill(child, signal.SIGKILL); os.wait()
    seen.add(str(subprocess.run(["timeout", "0.05", "cat", "pipe"]).returncode))
print(sorted(seen))
`, "['124', 'ENXIO']\n")
}

func TestAWriterThatWaitsForAFIFOIsNeverMissed(t *testing.T) {
	underEachScope(t, waits+`os.mkfifo("pipe")
name = os.path.abspath("pipe")
os.chdir("..")
got = set()
for path in [name, os.path.relpath(name)] * 5:
    waits(name, os.O_WRONLY)
    with open(path) as pipe: got.add((pipe.read(), os.get_blocking(pipe.fileno())))
    os.wait()
print(got)
`, "{('sent', True)}\n")
}

func TestHundredsOfOpensCanWait(t *testing.T) {
	underEachScope(t, waits+`names = [f"p{i}" for i in range(300)]
def send(name):
    with open(name, "w") as pipe: pipe.write("x")
for name in names:
    os.mkfifo(name)
    threading.Thread(target=send, args=[name]).start()
os.mkdir("beside")
print(len("".join(open(name).read() for name in names)))
`, "300\n")
}

func TestManyThreadsWorkUnderALowLimitOnDescriptors(t *testing.T) {
	rootedAndRootless(t, "touch key; mkdir -p $(printf 'd/%.0s' $(seq 1100)); ln -s d l", func(_ *testing.T, r *rig.Rig) {
		r.Write("threads.py", `import os, socket, threading
together = threading.Barrier(300)
def work(i):
    together.wait()
    os.mkdir(f"t{i}")
    dir = os.open(f"t{i}", os.O_DIRECTORY)
    for j in range(4):
        os.close(os.open("new", os.O_CREAT | os.O_WRONLY, dir_fd=dir))
        os.rename("new", str(j), src_dir_fd=dir, dst_dir_fd=dir)
        open(f"t{i}/{j}").close()
    # The init makes these two for the broker, with calls of its own.
    if i % 10 == 0:
        socket.socket(socket.AF_UNIX).bind(f"t{i}/socket")
        open("/proc/sys/kernel/ostype").close()
    done.append(i)
done, threads = [], [threading.Thread(target=work, args=[i]) for i in range(300)]
for t in threads: t.start()
for t in threads: t.join()
open("l/" + "d/" * 1099 + "deep", "w")
print(len(done))`)
		r.Finish(r.Program("sh", "-c", "ulimit -n 1024; exec supervisor run --hide key -- python3 threads.py")).Want(0, "nothing blocked").Prints("300\n")
	})
}

// No mount hides a file among packages, so this shows what the broker alone lets through.
func TestNoWayOfOpeningShowsAHiddenFile(t *testing.T) {
	const files = `mkdir -p node_modules/p; for f in .env open; do echo content >node_modules/p/$f; ln -s node_modules/p/$f link$f; done
		ln -s $PWD/node_modules/p absolute; ln -s node_modules/p relative`
	rootedAndRootless(t, files, func(_ *testing.T, r *rig.Rig) {
		r.Write("ways.py", `import os
top, p = os.getcwd(), os.open("node_modules/p", os.O_DIRECTORY)
for name in ".env", "open":
    os.chdir(top)
    handle = os.open(name, os.O_PATH, dir_fd=p)
    ways = ["node_modules/p/", "./node_modules/p/", "node_modules//p/./", "node_modules/p/../p/", "link", "absolute/", "relative/"]
    ways += [top + "/" + way for way in ways] + ["/" + top + "/node_modules/p/", "/usr/.." + top + "/relative/", "/proc/self/cwd/relative/"]
    fds = [os.open(way + name, 0) for way in ways] + [os.open(name, 0, dir_fd=p), os.open(f"/proc/self/fd/{handle}", 0)]
    os.fchdir(p)
    fds += [os.open(name, 0), os.open("../p/" + name, os.O_NOFOLLOW)]
    print({os.read(fd, 7) for fd in fds}, {os.get_blocking(fd) for fd in fds})`)
		r.Shell("python3 ways.py", "--hide", "**/.env").Want(0).Prints("{b''} {True}\n{b'content'} {True}\n")
		r.Shell("python3 ways.py").Want(0).Prints("{b'content'} {True}\n{b'content'} {True}\n")
	})
}
