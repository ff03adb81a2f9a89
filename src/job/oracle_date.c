/*
 * oracle_date.c
 *		Oracle's date functions, as they are with American settings.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "job/schedule.h"

#define DAYS_IN_WEEK 7

typedef struct Day
{
	int julian;
	int year;
	int month;
	int day;
	int64 time;
} Day;

typedef enum Unit
{
	UNIT_YEAR,
	UNIT_QUARTER,
	UNIT_MONTH,
	UNIT_WEEK_OF_YEAR,
	UNIT_WEEK_OF_MONTH,
	UNIT_ISO_WEEK,
	UNIT_WEEK,
	UNIT_DAY,
	UNIT_HOUR,
	UNIT_MINUTE
} Unit;

static const char *const *const unit_names[] = {
	(const char *const[]){"YYYY", "SYYYY", "YEAR", "SYEAR", "YYY", "YY", "Y", NULL},
	(const char *const[]){"Q", NULL},
	(const char *const[]){"MM", "MON", "MONTH", "RM", NULL},
	(const char *const[]){"WW", NULL},
	(const char *const[]){"W", NULL},
	(const char *const[]){"IW", NULL},
	(const char *const[]){"DAY", "DY", "D", NULL},
	(const char *const[]){"DD", "DDD", "J", NULL},
	(const char *const[]){"HH", "HH12", "HH24", NULL},
	(const char *const[]){"MI", NULL}};

static Day
split(Timestamp date)
{
	Day day = {.time = (date % USECS_PER_DAY + USECS_PER_DAY) % USECS_PER_DAY};

	if (TIMESTAMP_NOT_FINITE(date))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	day.julian = (int) ((date - day.time) / USECS_PER_DAY) + POSTGRES_EPOCH_JDATE;
	j2date(day.julian, &day.year, &day.month, &day.day);
	return day;
}

static Timestamp
midnight(int julian)
{
	return (julian - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY;
}

static Timestamp
plus_months(Timestamp date, int32 count)
{
	return DatumGetTimestamp(DirectFunctionCall2(timestamp_pl_interval, TimestampGetDatum(date),
												 IntervalPGetDatum(&(Interval){.month = count})));
}

static Unit
parse_unit(const char *name)
{
	for (int unit = 0; unit < (int) lengthof(unit_names); unit++)
		if (find_keyword(name, unit_names[unit]) >= 0)
			return unit;
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot truncate or round a date to \"%s\"", name),
			errhint("Use one of: YYYY, Q, MM, WW, W, IW, DAY, DD, HH, MI."));
}

/* Rounds up from the middle month, or from the 16th of it if the count is odd. */
static Timestamp
to_months(Timestamp date, int count, bool round)
{
	Day day = split(date);
	Timestamp start = midnight(date2j(day.year, day.month - (day.month - 1) % count, 1));
	Timestamp middle = plus_months(start, count / 2) + (count % 2 == 1 ? 15 * USECS_PER_DAY : 0);

	return round && date >= middle ? plus_months(start, count) : start;
}

/* Periods of this length, one of which begins at "origin". */
static Timestamp
to_period(Timestamp date, Timestamp origin, int64 length, bool round)
{
	int64 past = ((date - origin) % length + length) % length;

	return date - past + (round && past >= length / 2 ? length : 0);
}

/* TRUNC, or ROUND. */
Timestamp
oracle_truncate(Timestamp date, const char *unit, bool round)
{
	const int64 week = DAYS_IN_WEEK * USECS_PER_DAY;
	Day day = split(date);
	Timestamp sunday = midnight(day.julian - j2day(day.julian));

	switch (parse_unit(unit))
	{
		case UNIT_YEAR:
			return to_months(date, MONTHS_PER_YEAR, round);
		case UNIT_QUARTER:
			return to_months(date, 3, round);
		case UNIT_MONTH:
			return to_months(date, 1, round);
		case UNIT_WEEK_OF_YEAR:
			return to_period(date, to_months(date, MONTHS_PER_YEAR, false), week, round);
		case UNIT_WEEK_OF_MONTH:
			return to_period(date, to_months(date, 1, false), week, round);
		case UNIT_ISO_WEEK:
			return to_period(date, sunday + USECS_PER_DAY, week, round);
		case UNIT_WEEK:
			return to_period(date, sunday, week, round);
		case UNIT_DAY:
			return to_period(date, 0, USECS_PER_DAY, round);
		case UNIT_HOUR:
			return to_period(date, 0, USECS_PER_HOUR, round);
		case UNIT_MINUTE:
			return to_period(date, 0, USECS_PER_MINUTE, round);
	}
	pg_unreachable();
}

/* As in Oracle, three letters name the day, or a number from 1 for Sunday. */
Timestamp
oracle_next_day(Timestamp date, const char *weekday)
{
	static const char *const names[] = {"sun", "mon", "tue", "wed", "thu", "fri", "sat", NULL};
	static const char *const numbers[] = {"1", "2", "3", "4", "5", "6", "7", NULL};
	int wanted = find_keyword(weekday, numbers);

	weekday += strspn(weekday, " ");
	if (wanted < 0)
		wanted = find_keyword(pnstrdup(weekday, 3), names);
	if (wanted < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unrecognized day of the week \"%s\"", weekday),
				errhint("Give its English name, as in 'MONDAY' or 'MON'."));
	return date + ((wanted - j2day(split(date).julian) + DAYS_IN_WEEK - 1) % DAYS_IN_WEEK + 1) *
					  USECS_PER_DAY;
}

Timestamp
oracle_last_day(Timestamp date)
{
	return plus_months(to_months(date, 1, false), 1) - USECS_PER_DAY + split(date).time;
}

/* A month's last day stays the last. */
Timestamp
oracle_add_months(Timestamp date, int32 count)
{
	Timestamp result = plus_months(date, count);

	return oracle_last_day(date) == date ? oracle_last_day(result) : result;
}
