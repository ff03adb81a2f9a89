/*
 * member.c
 *		The tables whose changes are recorded in a queue: a master group's, and updatable views.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_am.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/catalog.h"
#include "base/names.h"
#include "log/member.h"

#define SELECT_MEMBER                                                                                \
	"SELECT m.id, m.number, m.log, coalesce(g.name, ''), coalesce(m.tbl::oid, 0), m.active, g.slot," \
	" EXISTS (SELECT FROM repl.resolution_data r WHERE r.log = m.log AND r.member = m.number"        \
	"         AND r.method = 'latest_change'), m.alterations, m.search_path, m.time_zone, u.id"      \
	" FROM repl.member_data m LEFT JOIN repl.master_group_data g USING (log)"                        \
	" LEFT JOIN repl.updatable_data u ON (u.log, u.mview) = (m.log, m.number) WHERE "

/* A truncation is recorded before it happens, as deletions. */
const TriggerFamily member_triggers = {.prefix = "repl_group_",
									   .function = "capture",
									   .row_timing = "AFTER",
									   .root_statement = "BEFORE TRUNCATE",
									   .partition_statement = "BEFORE TRUNCATE"};

static const char *muted_group = NULL;

static Member *
member_from_row(CatalogRow row)
{
	Member *member;

	if (row == NULL)
		return NULL;
	member = palloc(sizeof(Member));
	*member = (Member){.id = DatumGetInt32(row[0].value),
					   .number = DatumGetInt32(row[1].value),
					   .log = DatumGetInt32(row[2].value),
					   .group = row_text(row, 3),
					   .relid = DatumGetObjectId(row[4].value),
					   .active = DatumGetBool(row[5].value),
					   .slot = DatumGetInt32(row[6].value),
					   .versioned = DatumGetBool(row[7].value),
					   .alterations = row_text_list(row, 8),
					   .search_path = row_text(row, 9),
					   .time_zone = row_text(row, 10),
					   .view = DatumGetUUIDP(row[11].value)};
	return member;
}

/* These return NULL if there is none. */
Member *
member_by_id(int32 id)
{
	return member_from_row(catalog_row(SELECT_MEMBER "m.id = $1", "i", id));
}

Member *
member_by_number(const char *group, int32 number)
{
	return member_from_row(
		catalog_row(SELECT_MEMBER "g.name = $1 AND m.number = $2", "ti", group, number));
}

/* In a group, or an updatable view. */
Member *
member_to_edit(Oid relid)
{
	return member_from_row(catalog_row(SELECT_MEMBER "m.tbl = $1 AND m.active", "o", relid));
}

/* In a group. */
Member *
member_of_table(Oid relid)
{
	Member *member = member_to_edit(relid);

	return member && member->view == NULL ? member : NULL;
}

Member *
member_of_view(const pg_uuid_t *view)
{
	return member_from_row(catalog_row(SELECT_MEMBER "u.id = $1", "u", view));
}

/*
 * Where a heading's rows are to go.  Edits name their group by its ID; if the table has no longer
 * that place, its name counts, and its alterations are unknown; it may not be active.
 */
Member *
member_of_heading(const Heading *heading)
{
	Member *member;

	if (heading->view == NULL)
		return member_by_number(heading->group, heading->number);
	member =
		member_from_row(catalog_row(SELECT_MEMBER "g.id::text = $1 AND m.number = $2 AND m.active",
									"ti", heading->group, heading->number));
	if (member)
		return member;
	member = member_from_row(catalog_row(
		SELECT_MEMBER
		"m.tbl = (SELECT c.oid FROM pg_class c, parse_ident($1) name"
		" WHERE relname = name[2]::name AND relnamespace = to_regnamespace(quote_ident(name[1])))"
		" ORDER BY m.active DESC",
		"t", heading->object));
	if (member)
		member->alterations = NIL;
	return member;
}

Member *
member_lookup(Oid relid)
{
	Member *member = member_of_table(relid);

	if (member == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("table %s is in no master group", relation_sql_name(relid)),
				errhint("Add it with repl.add_table()."));
	return member;
}

/* For records of its rows. */
Heading
member_heading(const Member *member, Layout *layout)
{
	return (Heading){.kind = RECORD_ROW,
					 .group = member->group,
					 .number = member->number,
					 .alterations = list_length(member->alterations) / ALTERATION_WIDTH,
					 .view = member->view,
					 .object = get_rel_name(member->relid),
					 .layout = layout};
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* None unless it is a B-tree that never holds a duplicate. */
static Bitmapset *
primary_key_columns(Relation rel)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		Form_pg_index form = index->rd_index;

		if (form->indisprimary && form->indimmediate && index->rd_rel->relam == BTREE_AM_OID)
			for (int i = 0; i < form->indnkeyatts; i++)
				columns = bms_add_member(columns, form->indkey.values[i]);
		index_close(index, AccessShareLock);
	}
	return columns;
}

/*
 * The columns that are replicated, with their numbers as IDs.  The primary key's are
 * listed by name, since sites may order their columns differently.
 */
Layout *
table_layout(Oid relid, RowKey *key)
{
	Relation rel = table_open(relid, AccessShareLock);
	Bitmapset *primary = primary_key_columns(rel);
	Layout *layout = layout_create(RelationGetNumberOfAttributes(rel), GetDatabaseEncoding());
	List *key_names = NIL;
	ListCell *cell;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (column->attisdropped || column->attgenerated)
			continue;
		layout_add(layout, NameStr(column->attname), column->attnum, column->atttypid,
				   column->atttypmod);
		if (bms_is_member(column->attnum, primary))
			key_names = lappend(key_names, layout->columns[layout->width - 1].name);
	}
	table_close(rel, NoLock);
	if (key_names == NIL || list_length(key_names) != bms_num_members(primary))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s has no primary key to tell its rows by", relation_sql_name(relid)),
				errhint("Add one that is not deferrable and has no generated column."));
	list_sort(key_names, compare_names);
	key->count = 0;
	foreach(cell, key_names)
		key->columns[key->count++] = layout_position(layout, lfirst(cell));
	return layout;
}

/* Meanwhile the changes of that group, or with "" of any, are not queued. */
void
run_muted(const char *group, void (*step)(void *), void *argument)
{
	const char *before = muted_group;

	muted_group = before ? before : group;
	PG_TRY();
	{
		step(argument);
	}
	PG_FINALLY();
	{
		muted_group = before;
	}
	PG_END_TRY();
}

/* The other group's masters need not be those that will repeat the call or statement. */
bool
is_muted(const char *group)
{
	if (muted_group && muted_group[0] != '\0' && strcmp(muted_group, group) != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("what master group \"%s\" replicates as a call cannot change group \"%s\"",
					   muted_group, group),
				errhint("Make that change separately, or put the tables in one group."));
	return muted_group != NULL;
}

void
refuse_if_suspended(bool suspended, const char *group)
{
	if (suspended)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("master group \"%s\" is suspended", group),
				errhint("At its definition site, run: SELECT repl.resume(%s);",
						quote_literal_cstr(quote_identifier(group))));
}

bool
error_is_of_suspension(const ErrorData *error)
{
	return error->funcname && strcmp(error->funcname, "refuse_if_suspended") == 0;
}
