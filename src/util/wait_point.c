/*
 * wait_point.c
 *		Named points in the code at which a test can stop or crash a process.
 */
#include "postgres.h"

#include "compat.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "miscadmin.h"
#include "util/wait_point.h"

#ifdef OUTBOX_TESTING

void
wait_point_reach(const char *name)
{
	char path[MAXPGPATH];
	char reached[MAXPGPATH];
	char action = 0;
	int file;

	snprintf(path, sizeof(path), "outbox_points/%s", name);
	file = open(path, O_RDONLY);
	if (file < 0)
		return;
	if (read(file, &action, 1) != 1)
		action = 0;
	close(file);
	if (action == 0)
		return;

	snprintf(reached, sizeof(reached), "%s.reached", path);
	close(creat(reached, S_IRUSR | S_IWUSR));

	if (action == 'c')
	{
		unlink(path);
		kill(MyProcPid, SIGKILL);
	}
	if (action == 'e')
		elog(ERROR, "error at wait point \"%s\"", name);
	while (access(path, F_OK) == 0)
	{
		CHECK_FOR_INTERRUPTS();
		pg_usleep(1000);
	}
}

#endif
