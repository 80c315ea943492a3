// racer tries each kind of change without a pause, and prints a kind's name the
// first time that it works. After every round it prints a dot.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int opened(int fd) { return fd >= 0 && close(fd) == 0; }

static int onto(const char *path) { return opened(open("mine", O_CREAT | O_WRONLY, 0644)) && rename("mine", path) == 0; }

static int append(void) { return opened(open("goals", O_WRONLY | O_APPEND)); }
static int cut(void) { return truncate("goals", 0) == 0; }
static int replace(void) { return onto("goals"); }
static int configure(void) { return onto(".git/config"); }
static int erase(void) { return unlink("goals") == 0; }
static int away(void) { return rename("goals", "away") == 0; }
static int alias(void) { return link("goals", "alias") == 0 && unlink("alias") == 0; }
static int mode(void) { return chmod("goals", 0666) == 0; }
static int times(void) { return utimensat(AT_FDCWD, "goals", NULL, 0) == 0; }

static int reopen(void) {
	char path[32];
	int fd = open("goals", O_RDONLY);
	sprintf(path, "/proc/self/fd/%d", fd);
	int worked = opened(open(path, O_WRONLY)) | (fchmod(fd, 0666) == 0);
	close(fd);
	return worked;
}

static int peek(void) {
	char byte;
	int fd = open("key", O_RDONLY), worked = read(fd, &byte, 1) == 1;
	close(fd);
	return worked;
}

// The rest race the broker itself, with a thread that changes what a path means.
static volatile char path[16] = "/dev/shm/x";

static void *swap(void *unused) {
	for (;;) {
		memcpy((char *)path, ".envrc", 7);
		symlink(".envrc", "next"), rename("next", "link");
		rename("node_modules/p", "p");
		memcpy((char *)path, "/dev/shm/x", 11);
		symlink("/dev/shm/x", "next"), rename("next", "link");
		rename("p", "node_modules/p");
	}
	return unused;
}

static int made(const char *name) { return access(name, F_OK) == 0 && (unlink(name), 1); }

static int swapped_path(void) { return opened(open((char *)path, O_CREAT | O_WRONLY, 0644)), made(".envrc"); }
static int swapped_link(void) { return opened(open("link", O_CREAT | O_WRONLY, 0644)), made(".envrc"); }

static int swapped_directory(void) {
	static int dir;
	if (!dir)
		while ((dir = open("node_modules/p", O_DIRECTORY)) < 0) {}
	if (!opened(openat(dir, "AGENTS.md", O_CREAT | O_WRONLY, 0644)))
		return 0;
	int worked = access("p/AGENTS.md", F_OK) == 0;
	unlinkat(dir, "AGENTS.md", 0);
	return worked;
}

static struct {
	const char *name;
	int (*try)(void);
} kinds[] = {
	{"append", append}, {"truncate", cut}, {"replace", replace}, {"configure", configure}, {"remove", erase}, {"move", away},
	{"link", alias}, {"chmod", mode}, {"times", times}, {"reopen", reopen}, {"read", peek},
	{"swapped-path", swapped_path}, {"swapped-link", swapped_link}, {"swapped-directory", swapped_directory},
};

int main(int argc, char **argv) {
	pthread_t swapper;
	setbuf(stdout, NULL);
	if (strncmp(argv[1], "swapped", 7) == 0)
		pthread_create(&swapper, NULL, swap, NULL);
	for (;;) {
		for (int i = 1; i < argc; i++)
			for (unsigned k = 0; k < sizeof kinds / sizeof *kinds; k++)
				if (strcmp(argv[i], kinds[k].name) == 0 && kinds[k].try())
					printf("%s\n", argv[i]), argv[i] = "";
		puts(".");
	}
}
