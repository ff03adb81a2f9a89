/*
 * hint.h
 *		Adding our cure to an error that the server raises.
 */
#ifndef REPL_HINT_H
#define REPL_HINT_H

#define ANY_ERROR 0

typedef struct ErrorHint
{
	ErrorContextCallback callback;
	int code;
	const char *text;
} ErrorHint;

static inline void
give_hint(void *argument)
{
	const ErrorHint *hint = argument;
	int code = geterrcode();

	if (hint->code == ANY_ERROR
			? code != ERRCODE_SUCCESSFUL_COMPLETION && code != ERRCODE_QUERY_CANCELED
			: code == hint->code)
		errhint("%s", hint->text);
}

/* Until hint_end, an error with this SQLSTATE gets this hint. */
static inline void
hint_begin(ErrorHint *hint, int code, const char *text)
{
	*hint = (ErrorHint){{error_context_stack, give_hint, hint}, code, text};
	error_context_stack = &hint->callback;
}

static inline void
hint_end(const ErrorHint *hint)
{
	error_context_stack = hint->callback.previous;
}

#endif
