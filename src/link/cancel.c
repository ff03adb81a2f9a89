/*
 * cancel.c
 *		Cancelling a remote statement without waiting on a dead peer.
 *
 * Before version 17, libpq can only cancel with PQcancel(), which blocks for as
 * long as the peer is silent and ignores signals.  So it runs in a thread that
 * we can abandon.  The thread touches nothing of the server's and takes no signals.
 */
#include "postgres.h"

#include <pthread.h>
#include <signal.h>

#include "port/atomics.h"
#include "utils/timestamp.h"

#include "link/link.h"

#define POLL_MICROSECONDS 200

typedef struct CancelRequest
{
	PGcancel *cancel;
	bool sent;
	pg_atomic_uint32 users; /* the last to leave frees the request */
} CancelRequest;

static void
leave_request(CancelRequest *request)
{
	if (pg_atomic_sub_fetch_u32(&request->users, 1) > 0)
		return;
	PQfreeCancel(request->cancel);
	free(request);
}

static void *
send_request(void *argument)
{
	CancelRequest *request = argument;
	char error[256];

	request->sent = PQcancel(request->cancel, error, sizeof(error));
	leave_request(request);
	return NULL;
}

static bool
start_thread(CancelRequest *request)
{
	sigset_t all;
	sigset_t saved;
	pthread_t thread;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	started = pthread_create(&thread, NULL, send_request, request) == 0;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (started)
		pthread_detach(thread);
	return started;
}

/* Whether the peer took the request before the link's deadline.  Raises no error. */
bool
link_cancel(Link *link)
{
	CancelRequest *request = calloc(1, sizeof(CancelRequest));
	bool sent = false;

	if (request == NULL)
		return false;
	request->cancel = PQgetCancel(link->conn);
	pg_atomic_init_u32(&request->users, 2);
	if (!start_thread(request))
		pg_atomic_write_u32(&request->users, 1);

	while (pg_atomic_read_u32(&request->users) > 1 && GetCurrentTimestamp() < link->deadline)
		pg_usleep(POLL_MICROSECONDS);
	if (pg_atomic_read_u32(&request->users) == 1)
	{
		pg_read_barrier();
		sent = request->sent;
	}
	leave_request(request);
	return sent;
}
