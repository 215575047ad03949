/*
 * wait_point.h
 *		Named points in the code at which a test can stop or crash a process.
 *
 * They exist only in a build with -DOUTBOX_TESTING.  A test arms one by writing an action to the file
 * $PGDATA/outbox_points/NAME.  A process that arrives creates NAME.reached, and then:
 *
 *		wait	sleeps until the file is gone
 *		crash	removes the file and kills itself with SIGKILL
 *		error	raises an error, each time, until the file is gone
 */
#ifndef OUTBOX_UTIL_WAIT_POINT_H
#define OUTBOX_UTIL_WAIT_POINT_H

#ifdef OUTBOX_TESTING
extern void wait_point_reach(const char *name);
#define WAIT_POINT(name) wait_point_reach(name)
#else
#define WAIT_POINT(name) ((void) 0)
#endif

#endif
