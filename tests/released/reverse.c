/* An example plugin in C: each document's tokens, last first, for training a right-to-left model. */
#include <stdlib.h>
#include <string.h>

#include "recipe.h"

static void refuse(const recipe_host *host, uint32_t verdict, const char *reason, const char *message) {
    recipe_reject why = {verdict, {reason, strlen(reason)}, {message, strlen(message)}, {NULL, 0}};
    host->reject(host->context, &why);
}

static const recipe_value *text_field(const recipe_value *record) {
    for (size_t i = 0; record->kind == RECIPE_VALUE_OBJECT && i < record->items.len; i++) {
        const recipe_value *field = &record->items.ptr[i];
        if (field->kind == RECIPE_VALUE_TEXT && field->key.len == 4 && memcmp(field->key.ptr, "text", 4) == 0) {
            return field;
        }
    }
    return NULL;
}

static void *create(const recipe_processor *self, const recipe_value *options, const recipe_host *host) {
    (void)self;
    if (options->items.len > 0) {
        refuse(host, RECIPE_FAILED, "bad_options", "it takes no options");
    } else if (host->eos == RECIPE_NO_TOKEN) {
        refuse(host, RECIPE_FAILED, "no_eos", "the tokenizer has no EOS token");
    }
    host->declare_column(host->context, (recipe_str)RECIPE_STR("input_ids"), RECIPE_KIND_DOCUMENT, 0);
    host->declare_field(host->context, (recipe_str)RECIPE_STR("text"));
    return NULL;
}

static void process(const void *instance, const recipe_value *record, const recipe_host *host) {
    (void)instance;
    const recipe_value *text = text_field(record);
    if (text == NULL) {
        refuse(host, RECIPE_REJECTED, "missing_field", "the record has no `text`");
        return;
    }
    recipe_ids ids;
    const recipe_reject *problem = host->encode(host->context, text->text, &ids);
    if (problem != NULL) {
        host->reject(host->context, problem);
        return;
    }
    if (ids.len == 0) {
        refuse(host, RECIPE_DROPPED, "empty", "");
        return;
    }
    size_t length = ids.len + 1;
    uint32_t *reversed = malloc(length * sizeof *reversed);
    if (reversed == NULL) {
        refuse(host, RECIPE_FAILED, "no_memory", "it ran out of memory");
        return;
    }
    for (size_t i = 0; i < ids.len; i++) {
        reversed[i] = ids.ptr[ids.len - 1 - i];
    }
    reversed[ids.len] = host->eos;
    recipe_cells column = {{reversed, length}, {NULL, 0}, {&length, 1}};
    host->emit(host->context, &column, 1);
    free(reversed);
}

static const recipe_processor REVERSE = {
    .size = sizeof(recipe_processor),
    .name = RECIPE_STR("reverse"),
    .about = RECIPE_STR("Right-to-left pretraining: each document's tokens, last first"),
    .tokenizes = 1,
    .create = create,
    .process = process,
};

uint32_t recipe_abi_version(void) { return RECIPE_ABI_VERSION; }

const recipe_processor *recipe_processor_at(size_t index) { return index == 0 ? &REVERSE : NULL; }
