/*
 * log_filter.h
 *		Keeps a cluster's secrets out of the server log.
 */
#ifndef OUTBOX_COMMANDS_LOG_FILTER_H
#define OUTBOX_COMMANDS_LOG_FILTER_H

extern void log_filter_install_hook(void);

#endif
