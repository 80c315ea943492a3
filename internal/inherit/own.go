package inherit

/*
#include <sys/resource.h>

static struct rlimit files;

// Go raises the soft limit on open files before any code of ours runs, and does not say from what.
__attribute__((constructor)) static void note_files(void) { getrlimit(RLIMIT_NOFILE, &files); }

static rlim_t soft_files(void) { return files.rlim_cur; }
*/
import "C"

import (
	"sync"
	"syscall"
)

// Own returns the traits that this program was started with. The first call must come before it changes any.
func Own() Traits { return own() }

var own = sync.OnceValue(func() Traits {
	t := Read()
	t.Soft[syscall.RLIMIT_NOFILE] = min(uint64(C.soft_files()), t.Hard[syscall.RLIMIT_NOFILE])
	return t
})
