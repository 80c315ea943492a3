package stress

import (
	"fmt"
	"testing"

	"agent-supervisor/internal/rig"
)

// The mover goes on until, during one of its renames, the other has made many changes, in the directory and beside it.
const moveAndWork = `import fcntl, os, time
spans, theirs = os.pipe()
fcntl.fcntl(spans, fcntl.F_SETPIPE_SZ, 1 << 20)
inside = os.open("big/0", os.O_DIRECTORY)
worker = os.fork()
while worker == 0:
    began = time.monotonic()
    for dir in None, inside:
        os.close(os.open("new", os.O_CREAT | os.O_WRONLY, dir_fd=dir))
        os.rename("new", "old", src_dir_fd=dir, dst_dir_fd=dir)
        os.close(os.open("old", 0, dir_fd=dir))
    os.write(theirs, b"%f %f\n" % (began, time.monotonic()))
os.close(theirs)
for _ in range(50):
    began = time.monotonic()
    os.rename("big", "moved")
    ended = time.monotonic()
    os.rename("moved", "big")
    rounds = [[float(t) for t in line.split()] for line in os.read(spans, 1 << 20).splitlines()]
    if sum((began + ended) / 2 < first and last < ended for first, last in rounds) >= 5:
        print("side by side")
        break
os.kill(worker, 9)
`

func TestTheMoveOfALargeDirectoryHoldsUpNoOtherCall(t *testing.T) {
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("move.py", moveAndWork)
		r.Host(fmt.Sprintf(`touch key; mkdir -p big/0; cd big; (cd 0; seq 1000 | xargs touch); for i in $(seq %d); do cp -al 0 $i; done`, size(19, 199)))
		become()
		c := capMemory(r, 512*mib)
		c.Shell("python3 move.py", "--hide", "key").Want(0, "nothing blocked").Prints("side by side\n")
		c.WantPeakBelow(300 * mib)

		// What it takes along is still judged.
		r.Host("echo rules >big/7/AGENTS.md")
		c.Shell("mv big moved").Want(1, "1 attempt blocked")
	})
}
