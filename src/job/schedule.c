/*
 * schedule.c
 *		Telling the kinds of schedule apart, and finding the next time of each.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "job/schedule.h"

#define MAX_SCHEDULE_BYTES 4000
#define MAX_INTERVAL_BYTES 256

PG_FUNCTION_INFO_V1(repl_next_run);

void
report_bad_schedule(const char *schedule, const char *detail)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		errmsg("invalid schedule \"%s\"", schedule), errdetail_internal("%s", detail),
		errhint("Give five cron fields as in '30 2 * * MON', an interval as in '10 minutes', or an "
				"expression for the next time as in 'TRUNC(SYSDATE) + 1'."));
}

/* Without blanks and semicolons at the end. */
static char *
trim(const char *schedule)
{
	size_t length = strlen(schedule);

	while (length > 0 && strchr(" \t\r\n;", schedule[length - 1]))
		length--;
	return pnstrdup(schedule, length);
}

/* For cron fields and intervals, which know no comments themselves. */
static char *
without_comment(const char *schedule)
{
	const char *comment = strstr(schedule, "--");

	return trim(comment ? pnstrdup(schedule, comment - schedule) : schedule);
}

bool
schedule_is_continuous(const char *schedule)
{
	return find_keyword(without_comment(schedule), (const char *const[]){"continuous", NULL}) == 0;
}

/* NULL if it is none.  The server's reader would take "1/24 + 1" or "(1)" for one. */
static Interval *
parse_interval(const char *schedule)
{
	char buffer[MAX_INTERVAL_BYTES];
	char *fields[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	struct pg_itm_in parts;
	int count;
	int kind;

	schedule += strspn(schedule, " \t\r\n");
	if (schedule[strcspn(schedule, "()*/'\"")] != '\0')
		return NULL;
	if ((ParseDateTime(schedule, buffer, sizeof(buffer), fields, types, MAXDATEFIELDS, &count) !=
			 0 ||
		 DecodeInterval(fields, types, count, INTERVAL_FULL_RANGE, &kind, &parts) != 0) &&
		DecodeISO8601Interval(pstrdup(schedule), &kind, &parts) != 0)
		return NULL;
	return DatumGetIntervalP(DirectFunctionCall3(interval_in, CStringGetDatum(schedule),
												 ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));
}

static TimestampTz
nth_time(TimestampTz anchor, Interval *interval, int64 count)
{
	Datum span = DirectFunctionCall2(interval_mul, IntervalPGetDatum(interval),
									 Float8GetDatum((double) count));

	return DatumGetTimestampTz(
		DirectFunctionCall2(timestamptz_pl_interval, TimestampTzGetDatum(anchor), span));
}

/* Multiplying from the anchor keeps the 31st from becoming the 28th for good. */
static TimestampTz
interval_next(const char *schedule, Interval *interval, TimestampTz anchor, TimestampTz after)
{
	double length = (double) interval->time +
					((double) interval->month * DAYS_PER_YEAR / MONTHS_PER_YEAR + interval->day) *
						USECS_PER_DAY;
	int64 count;

	if (length < 1000 || interval->time < 0 || interval->day < 0 || interval->month < 0)
		report_bad_schedule(schedule,
							"An interval must be a millisecond or more, with no negative part.");

	/* A job that was run early keeps its first time. */
	if (anchor > after && !TIMESTAMP_NOT_FINITE(anchor))
		return anchor;
	anchor = Min(anchor, after);
	count = Max((int64) (((double) after - (double) anchor) / length) - 1, 1);
	while (nth_time(anchor, interval, count) <= after)
	{
		CHECK_FOR_INTERRUPTS();
		count++;
	}
	return nth_time(anchor, interval, count);
}

/*
 * The first time after "now" for a job whose last run was planned for "planned".
 * An expression counts from that, so as not to drift, unless its time has passed.
 */
TimestampTz
schedule_next(const char *schedule, TimestampTz anchor, TimestampTz planned, TimestampTz now)
{
	char *plain = without_comment(schedule);
	Interval *interval;
	TimestampTz next;
	Cron cron;

	if (strlen(schedule) > MAX_SCHEDULE_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("a schedule can have at most %d bytes", MAX_SCHEDULE_BYTES),
				errhint("Put it into a function."));
	if (find_keyword(plain, (const char *const[]){"continuous", "adaptive", NULL}) >= 0)
		report_bad_schedule(schedule, "It has no next time, and is for refreshes only.");
	if (plain[0] && plain[strspn(plain, " \t\r\n0123456789.")] == '\0')
		report_bad_schedule(schedule, "A number needs a unit.");
	if (cron_parse(plain, &cron))
		next = cron_next(&cron, now);
	else if ((interval = parse_interval(plain)) != NULL)
		next = interval_next(schedule, interval, anchor, now);
	else
	{
		next = expression_next(trim(schedule), Min(planned, now));
		if (next <= now && planned < now)
			next = expression_next(trim(schedule), now);
	}
	if (next <= now || TIMESTAMP_NOT_FINITE(next))
		report_bad_schedule(schedule,
							psprintf("It gives no time after %s.", timestamptz_to_str(now)));
	return next;
}

/* Fails unless the schedule goes on advancing; returns its first time. */
TimestampTz
schedule_check(const char *schedule, TimestampTz after)
{
	TimestampTz first = schedule_next(schedule, after, after, after);

	(void) schedule_next(schedule, after, first, first);
	return first;
}

Datum
repl_next_run(PG_FUNCTION_ARGS)
{
	TimestampTz after = PG_GETARG_TIMESTAMPTZ(1);

	if (TIMESTAMP_NOT_FINITE(after))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("argument \"after\" must be finite"));
	PG_RETURN_TIMESTAMPTZ(schedule_next(text_argument(fcinfo, 0, "schedule"), after, after, after));
}
