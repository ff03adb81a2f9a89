/*
 * edit.c
 *		The changes that users make to an updatable view, as its link's queue has them.
 *
 * An edit is a row's record in the master's terms, with the time in place of a version.  Its
 * heading is all that the master needs, so it outlives its view.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "commands/trigger.h"

#include "base/catalog.h"
#include "base/names.h"
#include "log/edit.h"

TimestampTz edit_time = 0;

/* For a member that is a view. */
EditForm *
edit_form(const Member *member)
{
	CatalogRow row = catalog_row(
		"SELECT t.grp, coalesce(t.number, 0), coalesce(t.alterations, 0), t.tbl, m.table_columns,"
		" array_replace(t.names, NULL, ''), u.key_fields, t.has_more IS TRUE"
		" FROM repl.updatable_data u JOIN repl.mview_data m ON m.id = u.mview,"
		" jsonb_to_record(u.master) t (grp text, number int, alterations int, tbl text, names text[], has_more bool)"
		" WHERE u.id = $1",
		"u", member->view);
	EditForm *form = palloc(sizeof(EditForm));

	if (row == NULL)
		elog(ERROR, "updatable view %d has no entry", member->number);
	*form = (EditForm){{.kind = RECORD_ROW,
						.group = row_text(row, 0),
						.number = DatumGetInt32(row[1].value),
						.alterations = DatumGetInt32(row[2].value),
						.view = member->view,
						.object = row_text(row, 3)},
					   row_text_list(row, 4),
					   row_text_list(row, 5),
					   int_array_members(row[6].value),
					   DatumGetBool(row[7].value)};
	if (form->heading.object == NULL ||
		list_length(form->master_columns) != list_length(form->table_columns))
		report_damaged_data("The master's table is not described.");
	return form;
}

/* For edits with these columns of the view's table.  The master ignores those named "". */
Heading
edit_heading(const EditForm *form, const Layout *table)
{
	Heading heading = form->heading;

	heading.layout = layout_create(table->width, table->encoding);
	heading.layout->width = table->width;
	for (int i = 0; i < table->width; i++)
	{
		int place = string_position(form->table_columns, table->columns[i].name);

		heading.layout->columns[i] = table->columns[i];
		heading.layout->columns[i].name = place < 0 ? "" : list_nth(form->master_columns, place);
	}
	return heading;
}

/* For a view's table or partition. */
bool
edits_are_recorded(Relation rel)
{
	int events = 0;

	for (int i = 0; i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (trigger->tgenabled == TRIGGER_FIRES_ALWAYS &&
			triggers_id_from_name(&member_triggers, trigger->tgname) != 0)
			events |= trigger->tgtype;
	}
	return TRIGGER_FOR_ROW(events) && TRIGGER_FOR_TRUNCATE(events);
}

/* Whether another site has an updatable view of it. */
bool
member_has_branches(const Member *member)
{
	return catalog_row("SELECT FROM repl.branch_data WHERE member = $1 LIMIT 1", "i", member->id) !=
		   NULL;
}
