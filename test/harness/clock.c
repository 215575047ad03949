/*
 * clock.c
 *		Preloaded into a server, shifts PostgreSQL's time of day by the seconds in the file $CLOCK_FILE.
 *
 * librdkafka keeps the real time: it passes deadlines to the kernel, whose clock a test cannot change.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static long
read_offset_seconds(void)
{
	char text[32] = {0};
	int file = open(getenv("CLOCK_FILE"), O_RDONLY);

	if (file < 0 || read(file, text, sizeof(text) - 1) <= 0)
		abort();
	close(file);
	return strtol(text, NULL, 10);
}

int
gettimeofday(struct timeval *restrict result, void *restrict zone)
{
	struct timespec now;
	Dl_info caller;

	clock_gettime(CLOCK_REALTIME, &now);
	*result = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
	if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "librdkafka") == NULL)
		result->tv_sec += read_offset_seconds();
	return 0;
}
