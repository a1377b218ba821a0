/* The C interface between `recipe` and a plugin. See docs/plugins.md.
 *
 * Text is UTF-8 and has no terminating zero. Every pointer is lent, never given: what the host passes in holds
 * until the plugin's function returns, what a host function hands back holds until the next host call, and the
 * host copies whatever the plugin passes to it. */
#ifndef RECIPE_H
#define RECIPE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RECIPE_ABI_VERSION 1u
/* Set on a token id to train on it. */
#define RECIPE_TRAINED 0x80000000u
/* Stands for a token that the vocabulary lacks. */
#define RECIPE_NO_TOKEN 0xFFFFFFFFu

typedef struct { const char *ptr; size_t len; } recipe_str;
typedef struct { const uint32_t *ptr; size_t len; } recipe_ids;
typedef struct { const float *ptr; size_t len; } recipe_floats;
typedef struct { const size_t *ptr; size_t len; } recipe_offsets;
typedef struct { const struct recipe_value *ptr; size_t len; } recipe_values;
typedef struct { const struct recipe_message *ptr; size_t len; } recipe_messages;

#define RECIPE_STR(literal) {literal, sizeof(literal) - 1}

enum {
    RECIPE_VALUE_NULL, RECIPE_VALUE_BOOL, RECIPE_VALUE_INT, RECIPE_VALUE_BIG_INT, RECIPE_VALUE_FLOAT,
    RECIPE_VALUE_TEXT, RECIPE_VALUE_LIST, RECIPE_VALUE_OBJECT
};

/* A JSON value. */
typedef struct recipe_value {
    uint32_t kind;
    recipe_str key;      /* its name, in an OBJECT */
    recipe_str text;     /* TEXT, and the digits of a BIG_INT */
    recipe_values items; /* LIST and OBJECT */
    int64_t integer;     /* INT and BOOL */
    double number;       /* FLOAT */
} recipe_value;

enum {
    RECIPE_ROLE_SYSTEM, RECIPE_ROLE_USER, RECIPE_ROLE_ASSISTANT, RECIPE_ROLE_TOOL, RECIPE_ROLE_DEVELOPER,
    RECIPE_ROLE_OTHER /* named in the message's details */
};

typedef struct recipe_message {
    uint32_t role;
    uint32_t train;
    recipe_str content;
    recipe_str reasoning;
    recipe_values tool_calls;
    recipe_values extra; /* further keys, such as tool_call_id */
} recipe_message;

enum { RECIPE_PART_WHOLE, RECIPE_PART_CONTENT, RECIPE_PART_REASONING, RECIPE_PART_CALL };

/* The weight of the loss on a part of a message. 0 switches it off, and weights that overlap multiply. */
typedef struct {
    uint32_t part;
    float weight;
    size_t start, end; /* bytes of the content or the reasoning; `start` alone numbers a call */
} recipe_weight;

typedef struct {
    recipe_str other_role;
    struct { const recipe_weight *ptr; size_t len; } weights;
} recipe_details;

typedef struct {
    recipe_messages messages;
    struct { const recipe_details *ptr; size_t len; } details; /* none, or one for each message */
    recipe_values tools;
    recipe_values template_args; /* further variables for the template, each with its key */
} recipe_conversation;

enum {
    RECIPE_CHAT_GENERATION_PROMPT = 1, /* end where the model is to answer */
    RECIPE_CHAT_TOKENS = 2,            /* encode as well as render */
    RECIPE_CHAT_PLAIN = 4,             /* bare strings, which may be joined where there is no template */
    RECIPE_CHAT_CONTINUE = 8           /* end inside the last reply, which the model is to go on with */
};

typedef struct {
    recipe_str text;
    recipe_offsets trained; /* the start and the end of each trained span of `text` */
    recipe_ids tokens;
    uint32_t lost_reasoning;
} recipe_chat;

enum { RECIPE_DROPPED, RECIPE_REJECTED, RECIPE_FAILED };

typedef struct {
    uint32_t verdict;
    recipe_str reason; /* a short name to count it under */
    recipe_str message;
    recipe_str help;
} recipe_reject;

enum {
    RECIPE_KIND_DOCUMENT, RECIPE_KIND_SAMPLE, RECIPE_KIND_TOKENS, RECIPE_KIND_FRAMED, RECIPE_KIND_PASSAGE,
    RECIPE_KIND_TARGET, RECIPE_KIND_LABELS, RECIPE_KIND_TEXT, RECIPE_KIND_MESSAGES, RECIPE_KIND_JSON,
    RECIPE_KIND_INT, RECIPE_KIND_FLOAT, RECIPE_KIND_BOOL, RECIPE_KIND_WEIGHTS, RECIPE_KIND_NESTED
};
enum { RECIPE_COLUMN_OPTIONAL = 1, RECIPE_COLUMN_HIDDEN = 2 };

/* One column of some rows. Kinds up to LABELS fill `words`, and so does WEIGHTS, with the bits of floats. The rest
 * fill `bytes`: text, an int64_t, a double or one byte. `ends` says where each row's cell ends; an empty cell is null. */
typedef struct {
    recipe_ids words;
    recipe_str bytes;
    recipe_offsets ends;
} recipe_cells;

typedef struct recipe_host {
    size_t size; /* of this table, which only ever grows at its end */
    void *context;

    uint32_t vocabulary_size, bos, eos, pad, mask;
    recipe_ids prefix, suffix; /* what the tokenizer puts around a text */
    recipe_ids control;        /* every control token, in rising order */

    uint32_t (*token_id)(void *context, recipe_str token);
    recipe_str (*token_text)(void *context, uint32_t id); /* a null pointer if there is none */
    /* Gives up on the record, or on the options. */
    void (*reject)(void *context, const recipe_reject *why);

    /* For `create`. */
    void (*declare_column)(void *context, recipe_str name, uint32_t kind, uint32_t flags);
    void (*declare_field)(void *context, recipe_str name);

    /* For `process`. The first two return NULL, or why they could not: pass that to `reject`. */
    const recipe_reject *(*encode)(void *context, recipe_str text, recipe_ids *out);
    const recipe_reject *(*chat)(void *context, recipe_messages messages, recipe_values tools, uint32_t flags,
                                 recipe_chat *out);
    uint64_t (*seed)(void *context);
    void (*note)(void *context, recipe_str event);
    void (*emit)(void *context, const recipe_cells *columns, size_t count);
    /* As `chat`, with details. `weights` gets one for each token, or none if every trained token has the weight 1. */
    const recipe_reject *(*conversation)(void *context, const recipe_conversation *conversation, uint32_t flags,
                                         recipe_chat *out, recipe_floats *weights);
} recipe_host;

enum {
    RECIPE_SHAPE_RAW, RECIPE_SHAPE_DOCUMENT, RECIPE_SHAPE_CONVERSATION, RECIPE_SHAPE_PAIR, RECIPE_SHAPE_PROMPT,
    RECIPE_SHAPE_ANY
};

typedef struct recipe_processor {
    size_t size; /* sizeof(recipe_processor) */
    recipe_str name;
    recipe_str about;
    recipe_str options_schema; /* JSON Schema, or empty */
    uint32_t tokenizes;
    /* Declares the columns and returns the instance, which may be NULL. To refuse, call `reject`. */
    void *(*create)(const struct recipe_processor *self, const recipe_value *options, const recipe_host *host);
    /* Runs on many threads at once. */
    void (*process)(const void *instance, const recipe_value *record, const recipe_host *host);
    void (*destroy)(void *instance); /* may be NULL */
    /* The shape that it reads as the host would, so that the host can account for every key. It still gets the record. */
    uint32_t takes;
} recipe_processor;

enum { RECIPE_OPEN_FILE, RECIPE_OPEN_TEXT, RECIPE_OPEN_MODEL };
enum { RECIPE_REACH_PROSE, RECIPE_REACH_EVERYTHING };

typedef struct { const recipe_str *ptr; size_t len; } recipe_strs;

/* A score whose spread the report shows, on an axis from 0 to `scale`. A limit that it lacks is NaN. */
typedef struct {
    recipe_str name;
    double scale, min, max;
} recipe_gauge;

/* Returns the new text, which must hold until its next call or the end of `rewrite`, or a null pointer to leave the
 * old one. It may not call the host. */
typedef recipe_str (*recipe_change)(void *state, recipe_str text);

typedef struct recipe_step_host {
    size_t size; /* of this table, which only ever grows at its end */

    /* For `create`. */
    recipe_str (*label)(void *setup);
    /* Puts a file into the fingerprint. Returns 1 with its path (its text, for OPEN_TEXT), or 0 with the problem. */
    uint32_t (*open)(void *setup, uint32_t how, recipe_str name, recipe_strs endings, recipe_str *out);
    uint32_t (*gauge)(void *setup, const recipe_gauge *gauge);
    void (*declare_field)(void *setup, recipe_str name); /* each that it reads beside the prose, or "*" */
    void (*declare_batch_size)(void *setup, size_t size);
    void (*refuse)(void *setup, recipe_str option, recipe_str problem);

    /* For `apply`. What the first two return holds until `rewrite` or `set` is called on that candidate. */
    const recipe_value *(*record)(void *candidate, uint32_t original); /* NULL if there is no original */
    recipe_strs (*texts)(void *candidate);
    void (*rewrite)(void *candidate, uint32_t reach, recipe_change change, void *state);
    void (*set)(void *candidate, recipe_str name, const recipe_value *value); /* NULL removes the field */
    void (*measure)(void *candidate, uint32_t gauge, double score, uint32_t passes);
    void (*note)(void *candidate, recipe_str event);
    void (*reject)(void *candidate, const recipe_reject *why);
} recipe_step_host;

typedef struct recipe_step {
    size_t size; /* sizeof(recipe_step) */
    recipe_str name;
    recipe_str about;
    recipe_str options_schema; /* JSON Schema, or empty; its "x-main" names the option that a bare value sets */
    uint32_t conceals;         /* it is also applied to what rejects.jsonl and the report quote */
    /* Returns the instance, which may be NULL. To refuse, call `refuse`. */
    void *(*create)(const struct recipe_step *self, const recipe_value *options, void *setup,
                    const recipe_step_host *host);
    /* Runs on many threads at once. A candidate is kept unless `reject` is called on it. */
    void (*apply)(const void *instance, void *const *candidates, size_t count, const recipe_step_host *host);
    void (*destroy)(void *instance); /* may be NULL */
} recipe_step;

/* The plugin exports the first, and one or both of the others. Those return NULL past their last table. */
uint32_t recipe_abi_version(void);
const recipe_processor *recipe_processor_at(size_t index);
const recipe_step *recipe_step_at(size_t index);

#ifdef __cplusplus
}
#endif
#endif
