/*
 * restart.c
 *		Pushing a link's own queue afresh: to another site, or to one that is out of step.
 *
 * Edits can go to any master of their group, but to one only.  So before a site is sent any, a row
 * that no abort takes back says so, until the site's answer is committed here.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/catalog.h"
#include "defer/backlog.h"
#include "defer/restart.h"
#include "log/purge.h"

Feed *
edit_feed(const char *link)
{
	int32 log = call_queue(link).id;

	catalog_query("UPDATE repl.feed_data SET site = '' WHERE log = $1 AND site IS NULL", "i", log);
	return feed_find(log, NULL);
}

/*
 * The new channel follows from the old, so a push that is rolled back and repeated finds it again.
 */
static void
change_channel(Feed *feed, const char *site)
{
	feed->channel =
		row_text(catalog_row("SELECT left(encode(sha256(textsend($1 || $2)), 'hex'), 32)", "tt",
							 feed->channel, site),
				 0);
	feed->progress = (FeedProgress){.steps = feed->progress.steps};
}

static void
record_attempt(const Feed *feed, const char *site)
{
	Relation rel = table_open(catalog_relation("attempt_data"), RowExclusiveLock);
	Datum values[] = {Int32GetDatum(feed->log.id), CStringGetTextDatum(site)};

	insert_irrevocably(rel, values, (bool[lengthof(values)]){0});
	table_close(rel, NoLock);
}

void
feed_begin_attempt(Feed *feed, const char *site)
{
	CatalogRow earlier =
		catalog_row("SELECT site FROM repl.attempt_data WHERE log = $1 ORDER BY site = $2", "it",
					feed->log.id, site);

	if (earlier && strcmp(row_text(earlier, 0), site) != 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot push to site \"%s\" what site \"%s\" may have got", site,
				   row_text(earlier, 0)),
			errdetail("A push to that site was cut off or rolled back."),
			errhint(
				"Push to it once more. If it is gone for good, see repl.deferred_calls, and run: SELECT repl.restart_push(%s);",
				quote_literal_cstr(quote_identifier(feed->destination))));
	if (earlier == NULL)
		record_attempt(feed, site);
	if (feed->site[0] && strcmp(feed->site, site) != 0)
		change_channel(feed, site);
	feed->site = site;
}

void
feed_end_attempt(const Feed *feed)
{
	catalog_query("DELETE FROM repl.attempt_data WHERE log = $1", "i", feed->log.id);
}

/* What the destination has not confirmed will be sent whatever it has or, with "discard", never. */
void
feed_restart(Feed *feed, bool discard)
{
	if (discard)
	{
		Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

		backlog_skip(feed, snapshot);
		UnregisterSnapshot(snapshot);
		purge_at_commit(feed->log.id, true);
	}
	change_channel(feed, "");
	feed->site = feed->site ? "" : NULL;
	feed_end_attempt(feed);
	feed_store(feed);
}
