/*
 * disk.c
 *		Preloaded into a server, fails with ENOSPC any write that would take the files under $DISK_DIRECTORY
 *past the number of bytes in the file $DISK_LIMIT_FILE.  There is no limit while that file is missing.
 *
 * As on a full file system, overwriting and creating an empty file succeed.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_OPEN_DIRECTORIES 4
#define CALL_NEXT(function, ...) ((__typeof__(&function)) dlsym(RTLD_NEXT, #function))(__VA_ARGS__)

static __thread off_t used_bytes;

static int
add_file_size(const char *path, const struct stat *status, int type)
{
	if (type == FTW_F)
		used_bytes += status->st_size;
	return 0;
}

/* Negative if there is no limit. */
static off_t
read_limit(void)
{
	char text[32] = {0};
	int file = open(getenv("DISK_LIMIT_FILE"), O_RDONLY);

	if (file < 0)
		return -1;
	if (read(file, text, sizeof(text) - 1) <= 0)
		abort();
	close(file);
	return strtoll(text, NULL, 10);
}

static bool
is_in_directory(int file, const char *directory)
{
	char link[64];
	char path[PATH_MAX] = {0};

	snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
	return readlink(link, path, sizeof(path) - 1) > 0 && strncmp(path, directory, strlen(directory)) == 0;
}

/* Sets errno to ENOSPC if the file cannot grow to end_offset. */
static bool
exceeds_limit(int file, off_t end_offset)
{
	const char *directory = getenv("DISK_DIRECTORY");
	int saved_errno = errno;
	bool exceeds = false;
	struct stat status;
	off_t limit;

	if (fstat(file, &status) == 0 && end_offset > status.st_size && (limit = read_limit()) >= 0 &&
		is_in_directory(file, directory))
	{
		used_bytes = 0;
		ftw(directory, add_file_size, MAX_OPEN_DIRECTORIES);
		exceeds = used_bytes + end_offset - status.st_size > limit;
	}
	errno = exceeds ? ENOSPC : saved_errno;
	return exceeds;
}

ssize_t
pwrite(int file, const void *data, size_t size, off_t offset)
{
	return exceeds_limit(file, offset + (off_t) size) ? -1 : CALL_NEXT(pwrite, file, data, size, offset);
}

ssize_t
pwritev(int file, const struct iovec *parts, int part_count, off_t offset)
{
	off_t end_offset = offset;

	for (int i = 0; i < part_count; i++)
		end_offset += (off_t) parts[i].iov_len;
	return exceeds_limit(file, end_offset) ? -1 : CALL_NEXT(pwritev, file, parts, part_count, offset);
}

int
posix_fallocate(int file, off_t offset, off_t size)
{
	return exceeds_limit(file, offset + size) ? ENOSPC : CALL_NEXT(posix_fallocate, file, offset, size);
}
