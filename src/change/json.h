/*
 * json.h
 *		Encoded rows as jsonb, for people to read.
 */
#ifndef REPL_JSON_H
#define REPL_JSON_H

#include "change/change.h"
#include "change/layout.h"

typedef struct JsonForm JsonForm;

/* "names" may be NIL for the layout's own. */
extern JsonForm *json_form(const Layout *layout, const List *names);

/* All are null without an image.  Absent fields are left out. */
extern NullableDatum json_object_of(JsonForm *form, const Field *image);
extern NullableDatum json_key_of(JsonForm *form, const Field *image, const RowKey *key);
extern NullableDatum json_array_of(JsonForm *form, const Field *image);

#endif
