// Prints the first words of the server at HOST and PORT.
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_ADDRCONFIG}, *found;
	int failure = getaddrinfo(argv[1], argv[2], &hints, &found);
	if (failure) {
		puts(failure == EAI_NONAME ? "no such name" : gai_strerror(failure));
		return 1;
	}
	char words[100];
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	ssize_t n = connect(fd, found->ai_addr, found->ai_addrlen) ? -1 : read(fd, words, sizeof words);
	return n <= 0 || write(1, words, n) != n;
}
