/* A step that drops empty texts and puts the rest in capitals, from a library that has no processor. */
#include <ctype.h>
#include <math.h>

#include "recipe.h"

static recipe_str shout(void *state, recipe_str text) {
    char *buffer = state;
    if (text.len > 64) return (recipe_str){NULL, 0};
    for (size_t at = 0; at < text.len; at++) buffer[at] = (char)toupper((unsigned char)text.ptr[at]);
    return (recipe_str){buffer, text.len};
}

static void *create(const recipe_step *self, const recipe_value *options, void *setup, const recipe_step_host *host) {
    (void)self, (void)options;
    host->gauge(setup, &(recipe_gauge){RECIPE_STR("<bytes>"), 30, 1, NAN});
    return NULL;
}

static void apply(const void *instance, void *const *candidates, size_t count, const recipe_step_host *host) {
    (void)instance;
    for (size_t index = 0; index < count; index++) {
        char buffer[64];
        size_t bytes = host->texts(candidates[index]).ptr[0].len;
        host->measure(candidates[index], 0, (double)bytes, bytes > 0);
        if (bytes == 0) host->reject(candidates[index], &(recipe_reject){.verdict = RECIPE_DROPPED, .reason = RECIPE_STR("silent")});
        host->rewrite(candidates[index], RECIPE_REACH_PROSE, shout, buffer);
    }
}

uint32_t recipe_abi_version(void) { return RECIPE_ABI_VERSION; }

const recipe_step *recipe_step_at(size_t index) {
    static const recipe_step step = {.size = sizeof step, .name = RECIPE_STR("shout"), .create = create, .apply = apply};
    return index == 0 ? &step : NULL;
}
