/*
 * cron.c
 *		Schedules of five cron fields.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "base/names.h"
#include "job/schedule.h"

#define BLANKS " \t\r\n"
#define EVERY_HOUR ((UINT64CONST(1) << HOURS_PER_DAY) - 1)

/* February 29 falls on each day of the week within this many days. */
#define SEARCHED_DAYS (41 * 366)

enum
{
	FIELD_MINUTE,
	FIELD_HOUR,
	FIELD_DAY,
	FIELD_MONTH,
	FIELD_WEEKDAY,
	FIELD_COUNT
};

typedef struct FieldRange
{
	const char *name;
	int first;
	int last;
	const char *const *words; /* for the values from "first" on */
} FieldRange;

static const char *const month_words[] = {"jan", "feb", "mar", "apr", "may", "jun", "jul",
										  "aug", "sep", "oct", "nov", "dec", NULL};
static const char *const weekday_words[] = {"sun", "mon", "tue", "wed", "thu", "fri", "sat", NULL};

static const FieldRange ranges[FIELD_COUNT] = {{"minute", 0, 59},
											   {"hour", 0, 23},
											   {"day of the month", 1, 31},
											   {"month", 1, 12, month_words},
											   {"day of the week", 0, 7, weekday_words}};

/* Reads a number or a name; -1 if there is neither. */
static int
read_value(const char **at, const FieldRange *range)
{
	size_t digits = strspn(*at, "0123456789");
	int word = range && range->words ? find_keyword(pnstrdup(*at, 3), range->words) : -1;
	long value = digits > 0 ? strtol(*at, NULL, 10) : -1;

	*at += word >= 0 ? 3 : digits;
	return word >= 0 ? word + range->first : (int) Min(value, PG_INT16_MAX);
}

/* False if it is not a field at all.  Sets *problem if it is one, but wrong. */
static bool
parse_field(const char *at, const FieldRange *range, uint64 *bits, const char **problem)
{
	do
	{
		bool star = *at == '*';
		int from = star ? range->first : read_value(&at, range);
		int to = star ? range->last : from;
		int step = 1;

		if (star)
			at++;
		else if (*at == '-')
		{
			at++;
			to = read_value(&at, range);
		}
		else if (*at == '/')
			to = range->last;
		if (*at == '/')
		{
			at++;
			step = read_value(&at, NULL);
		}
		if (from < 0 || to < 0 || step < 0)
			return false;
		if (range->words == weekday_words && to == 0 && from > 0)
			to = range->last; /* as in FRI-SUN */
		if (from < range->first || to > range->last || from > to || step == 0)
			*problem =
				psprintf("The %s must be from %d to %d, ranges must rise, and steps be above 0.",
						 range->name, range->first, range->last);
		else
			for (int value = from; value <= to && value < MINS_PER_HOUR; value += step)
				*bits |= UINT64CONST(1) << value;
	} while (*at++ == ',');
	return at[-1] == '\0';
}

/* False if the text is not five fields. */
bool
cron_parse(const char *schedule, Cron *cron)
{
	const char *problem = NULL;
	const char *at = schedule;

	*cron = (Cron){0};
	for (int i = 0; i < FIELD_COUNT; i++)
	{
		size_t length;

		at += strspn(at, BLANKS);
		length = strcspn(at, BLANKS);
		if (!parse_field(pnstrdup(at, length), &ranges[i], &cron->fields[i], &problem))
			return false;
		cron->any_day |= (i == FIELD_DAY || i == FIELD_WEEKDAY) && *at == '*';
		at += length;
	}
	if (at[strspn(at, BLANKS)] != '\0')
		return false;
	if (problem)
		report_bad_schedule(schedule, problem);
	cron->fields[FIELD_WEEKDAY] |= cron->fields[FIELD_WEEKDAY] >> 7; /* 7 is Sunday too */
	return true;
}

static bool
has(const Cron *cron, int field, int value)
{
	return (cron->fields[field] >> value) & 1;
}

static bool
day_matches(const Cron *cron, int julian)
{
	bool weekday = has(cron, FIELD_WEEKDAY, j2day(julian));
	int year;
	int month;
	int day;

	j2date(julian, &year, &month, &day);
	return has(cron, FIELD_MONTH, month) && (cron->any_day ? weekday && has(cron, FIELD_DAY, day)
														   : weekday || has(cron, FIELD_DAY, day));
}

static struct pg_tm
wall_clock(TimestampTz time)
{
	struct pg_tm fields;
	fsec_t fraction;
	int zone;

	if (timestamp2tm(time, &zone, &fields, &fraction, NULL, NULL) != 0)
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("timestamp out of range"));
	return fields;
}

/* A schedule for every hour goes by real time, and so does not pause when an hour repeats. */
static TimestampTz
next_within_two_hours(const Cron *cron, TimestampTz after)
{
	TimestampTz time = after - (after % USECS_PER_MINUTE + USECS_PER_MINUTE) % USECS_PER_MINUTE;

	for (int i = 0; i < 2 * MINS_PER_HOUR; i++)
	{
		struct pg_tm wall = wall_clock(time += USECS_PER_MINUTE);

		if (has(cron, FIELD_MINUTE, wall.tm_min) &&
			day_matches(cron, date2j(wall.tm_year, wall.tm_mon, wall.tm_mday)))
			return time;
	}
	return DT_NOEND;
}

/*
 * The server reads a skipped time as if the clocks had not moved yet, and a
 * repeated one as its second pass, so each runs once.
 */
static TimestampTz
next_on_day(const Cron *cron, int julian, TimestampTz after)
{
	TimestampTz earliest = DT_NOEND;

	for (int hour = 0; hour < HOURS_PER_DAY; hour++)
		for (int minute = 0; minute < MINS_PER_HOUR && has(cron, FIELD_HOUR, hour); minute++)
		{
			Timestamp wall = (julian - POSTGRES_EPOCH_JDATE) * USECS_PER_DAY +
							 hour * USECS_PER_HOUR + minute * USECS_PER_MINUTE;
			TimestampTz time;

			if (!has(cron, FIELD_MINUTE, minute))
				continue;
			time = DatumGetTimestampTz(
				DirectFunctionCall1(timestamp_timestamptz, TimestampGetDatum(wall)));
			if (time > after)
				earliest = Min(earliest, time);
		}
	return earliest;
}

/* DT_NOEND if there is no such time. */
TimestampTz
cron_next(const Cron *cron, TimestampTz after)
{
	struct pg_tm wall = wall_clock(after);
	int today = date2j(wall.tm_year, wall.tm_mon, wall.tm_mday);
	TimestampTz next =
		cron->fields[FIELD_HOUR] == EVERY_HOUR ? next_within_two_hours(cron, after) : DT_NOEND;

	for (int day = today; next == DT_NOEND && day < today + SEARCHED_DAYS; day++)
		if (day_matches(cron, day))
			next = next_on_day(cron, day, after);
	return next;
}
