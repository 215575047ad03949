/*
 * link.c
 *		A slow network between two loopback ports.
 *
 *		link FROM_PORT TO_PORT ROUND_TRIP_MICROSECONDS MEGABITS_A_SECOND
 *
 * Each direction of each connection has that bandwidth (0 is no limit), and half the delay.
 */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "common.h"

#define PACKET_SIZE 65536
#define WINDOW 128

typedef struct Packet
{
	int64_t due;
	ssize_t length;
	char data[PACKET_SIZE];
} Packet;

typedef struct Direction
{
	int from;
	int to;
	size_t received;
	size_t delivered;
	int64_t busy_until;
	Packet packets[WINDOW];
} Direction;

static int64_t delay;
static int64_t megabits;

static bool
receive_packet(Direction *direction)
{
	Packet *packet = &direction->packets[direction->received++ % WINDOW];
	int64_t now = get_microseconds(CLOCK_MONOTONIC);

	packet->length = read(direction->from, packet->data, PACKET_SIZE);
	if (direction->busy_until < now)
		direction->busy_until = now;
	if (megabits > 0)
		direction->busy_until += packet->length * 8 / megabits;
	packet->due = direction->busy_until + delay;
	return packet->length > 0;
}

/*
 * Deliver a packet that is due, or else wait until one is due or arrives.  Returns false when the connection
 * ends.
 */
static bool
forward_packet(Direction *direction)
{
	Packet *next = &direction->packets[direction->delivered % WINDOW];
	size_t in_flight = direction->received - direction->delivered;
	int64_t wait = next->due - get_microseconds(CLOCK_MONOTONIC);
	struct timespec timeout = {wait / 1000000, wait % 1000000 * 1000};
	struct pollfd source = {in_flight < WINDOW ? direction->from : -1, POLLIN};

	if (in_flight > 0 && wait <= 0)
	{
		direction->delivered++;
		return send(direction->to, next->data, next->length, MSG_NOSIGNAL) == next->length;
	}
	return ppoll(&source, 1, in_flight > 0 ? &timeout : NULL, NULL) <= 0 || receive_packet(direction);
}

static void *
run_direction(void *argument)
{
	Direction *direction = argument;

	while (forward_packet(direction))
		;
	shutdown(direction->to, SHUT_RDWR);
	close(direction->from);
	close(direction->to);
	free(direction);
	return NULL;
}

static void
start_direction(int from, int to)
{
	Direction *direction = check_allocation(calloc(1, sizeof(Direction)));
	pthread_t thread;

	setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	direction->from = dup(from);
	direction->to = dup(to);
	if (pthread_create(&thread, NULL, run_direction, direction) != 0)
		errx(1, "could not start a thread");
	pthread_detach(thread);
}

static struct sockaddr_in
make_loopback_address(const char *port)
{
	return (struct sockaddr_in){
		.sin_family = AF_INET, .sin_port = htons(atoi(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int
main(int argc, char **argv)
{
	struct sockaddr_in listen_address, target_address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	if (argc != 5)
		errx(2, "usage: link FROM_PORT TO_PORT ROUND_TRIP_MICROSECONDS MEGABITS_A_SECOND");
	listen_address = make_loopback_address(argv[1]);
	target_address = make_loopback_address(argv[2]);
	delay = atol(argv[3]) / 2;
	megabits = atol(argv[4]);
	if (bind(listener, (struct sockaddr *) &listen_address, sizeof(listen_address)) != 0 ||
		listen(listener, SOMAXCONN) != 0)
		err(1, "could not listen");

	for (;;)
	{
		int client = accept(listener, NULL, NULL);
		int server = socket(AF_INET, SOCK_STREAM, 0);

		if (client < 0)
			err(1, "could not accept a connection");
		if (connect(server, (struct sockaddr *) &target_address, sizeof(target_address)) == 0)
		{
			start_direction(client, server);
			start_direction(server, client);
		}
		close(client);
		close(server);
	}
}
