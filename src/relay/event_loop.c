/*
 * event_loop.c
 *		The time of the relay's current iteration, and when the next one is due.
 */
#include "postgres.h"

#include "compat.h"

#include "miscadmin.h"
#include "relay/event_loop.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#define NO_WAKE_UP PG_INT64_MAX

void
event_loop_init(EventLoop *loop)
{
	*loop = (EventLoop){
		.context = AllocSetContextCreate(TopMemoryContext, "outbox iteration", ALLOCSET_DEFAULT_SIZES)};
}

void
event_loop_begin_iteration(EventLoop *loop)
{
	MemoryContextReset(loop->context);
	MemoryContextSwitchTo(loop->context);
	ResetLatch(MyLatch);
	loop->now = monotonic_clock_read();
	loop->wake_at = NO_WAKE_UP;
}

static void
build_wait_set(EventLoop *loop, const pgsocket *sockets, int socket_count)
{
	if (loop->wait_set)
		FreeWaitEventSet(loop->wait_set);
	loop->wait_set = create_wait_event_set(2 + socket_count);
	loop->wait_event = extension_wait_event("OutboxRelay");
	AddWaitEventToSet(loop->wait_set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(loop->wait_set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	for (int i = 0; i < socket_count; i++)
		AddWaitEventToSet(loop->wait_set, WL_SOCKET_READABLE, sockets[i], NULL, NULL);
}

/* The event that ends the wait is ignored, since every iteration polls every sink. */
void
event_loop_wait(EventLoop *loop, const pgsocket *sockets, int socket_count, uint64 socket_epoch)
{
	WaitEvent event;
	long timeout_ms = -1;

	if (loop->wake_at == 0)
		return;
	if (loop->wait_set == NULL || socket_epoch != loop->socket_epoch)
	{
		build_wait_set(loop, sockets, socket_count);
		loop->socket_epoch = socket_epoch;
	}
	if (loop->wake_at != NO_WAKE_UP)
		timeout_ms = Min(Max(loop->wake_at - monotonic_clock_read() + 999, 0) / 1000, INT_MAX);
	WaitEventSetWait(loop->wait_set, timeout_ms, &event, 1, loop->wait_event);
}
