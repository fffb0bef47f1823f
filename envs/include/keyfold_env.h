/* The interface between keyfold and a simulator in C or C++.
 *
 * Build the functions at the end of this file into a shared library, and name it in a config as
 * `env: c:./libsim.so`. keyfold opens several batches at once, and steps them on different threads.
 * So keep all state in the batch, and take all randomness from the seed of each reset.
 * In C++, catch every exception and report it as an error, because one that escapes ends the process.
 */
#ifndef KEYFOLD_ENV_H
#define KEYFOLD_ENV_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KEYFOLD_ENV_VERSION 1

#ifdef _WIN32
#define KEYFOLD_EXPORT __declspec(dllexport)
#else
#define KEYFOLD_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The kinds of space. */
enum {
    KEYFOLD_DISCRETE = 0, /* int32_t choices: `rank` is their number, and `sizes` has the options of each */
    KEYFOLD_BOX = 1,      /* floats in the shape `sizes` */
    KEYFOLD_IMAGE = 2     /* uint8_t values in the shape `sizes`: height, width and channels */
};

/* Where an agent stands. A lone agent is acting until its episode is terminated or truncated. */
enum {
    KEYFOLD_ABSENT = 0,     /* It is not in the episode, although it may join later. */
    KEYFOLD_ACTING = 1,     /* It acts in the next step. */
    KEYFOLD_WAITING = 2,    /* It is in the episode, but it is not its turn. */
    KEYFOLD_TERMINATED = 3, /* It has reached an end of the task. */
    KEYFOLD_TRUNCATED = 4   /* It has been cut off, so its observation still has a value. */
};

/* An observation or an action, or one part of one. */
typedef struct {
    int32_t kind;
    int32_t rank;
    const int32_t *sizes;
    const float *low;  /* A bound for each value of a box, or NULL for no bounds. */
    const float *high;
    const char *name;  /* NULL, unless there are several parts. */
} KeyfoldSpace;

typedef struct {
    const KeyfoldSpace *observation;
    int32_t observation_parts;
    const KeyfoldSpace *action;
    int32_t action_parts;
    int32_t has_masks;
    const char *name; /* NULL will do for a lone agent. */
} KeyfoldAgent;

/* What `keyfold_env_open` says of its environments. All that it points to must last until the
 * batch is closed. It starts as zeros. */
typedef struct {
    const KeyfoldAgent *agents;
    int32_t num_agents;
    int32_t take_turns;        /* Whether at most one agent acts in each step. */
    int32_t state_size;        /* The floats that a central critic sees, if there are several agents. */
    int64_t max_episode_steps; /* keyfold truncates episodes at this length, unless it is 0. */
} KeyfoldSpec;

/* The batch's buffers, which keyfold owns. Each has a row for each environment. In a row the agents,
 * and the parts of each agent, follow one another with no padding. So if an image's size is not a
 * multiple of 4, write the floats and integers after it with `memcpy`. The buffers keep their addresses
 * and their contents from call to call, except as noted here. */
typedef struct {
    const void *actions; /* The entry of an agent that is not acting means nothing. */
    void *observations;  /* Keep those of waiting agents current too, since a time limit may value them. */
    float *rewards;      /* One for each agent. They are zeros when a call begins. */
    uint8_t *statuses;   /* One for each agent. A reset begins with every agent acting. */
    uint8_t *masks;      /* For each agent that has masks, 1 for each allowed choice and 0 for the others. */
    float *states;
} KeyfoldBuffers;

/* One entry of the config's `env_options`. Text is given as it is, and any other value as JSON. */
typedef struct {
    const char *name;
    const char *value;
    int32_t is_used; /* keyfold refuses an option that `keyfold_env_open` has not marked as used. */
} KeyfoldOption;

typedef struct {
    KeyfoldOption *entries;
    int32_t count;
} KeyfoldOptions;

/* Why a call has failed. */
typedef struct {
    int32_t env; /* The environment's index in the batch, if a step has failed. */
    char message[508];
} KeyfoldError;

/* The value of the option `name`, or NULL. The value lasts until `keyfold_env_open` returns. */
static inline const char *keyfold_option(KeyfoldOptions *options, const char *name) {
    for (int32_t at = 0; at < options->count; at++) {
        if (strcmp(options->entries[at].name, name) == 0) {
            options->entries[at].is_used = 1;
            return options->entries[at].value;
        }
    }
    return NULL;
}

/* Returns KEYFOLD_ENV_VERSION. */
KEYFOLD_EXPORT uint32_t keyfold_env_version(void);

/* Makes a batch of environments and fills in `spec`. Returns the batch, or NULL after an error. */
KEYFOLD_EXPORT void *keyfold_env_open(int32_t num_envs, KeyfoldOptions *options, KeyfoldSpec *spec,
                                      KeyfoldError *error);

/* Starts an episode in one environment, and writes its row. Returns 0, or 1 after an error. */
KEYFOLD_EXPORT int32_t keyfold_env_reset(void *batch, int32_t env, uint64_t seed,
                                         const KeyfoldBuffers *buffers, KeyfoldError *error);

/* Steps every environment. An episode ends once none of its agents is acting or waiting. Leave its
 * final observations in the buffer, because keyfold resets it next. Returns 0, or 1 after an error. */
KEYFOLD_EXPORT int32_t keyfold_env_step(void *batch, const KeyfoldBuffers *buffers, KeyfoldError *error);

KEYFOLD_EXPORT void keyfold_env_close(void *batch);

/* Optional, together with `keyfold_env_restore`. With these two, a run resumes exactly. It always returns
 * the size of one environment's state, and writes the state to `out` if `capacity` is enough. The
 * first call has a capacity of 0, to ask for the size. */
KEYFOLD_EXPORT size_t keyfold_env_save(void *batch, int32_t env, void *out, size_t capacity);

/* Restores a saved state, which may be from another batch. keyfold restores the environment's rows
 * of the buffers itself. Returns 0, or 1 after an error. */
KEYFOLD_EXPORT int32_t keyfold_env_restore(void *batch, int32_t env, const void *saved, size_t size,
                                           KeyfoldError *error);

/* Optional, for videos. Returns red, green and blue for each pixel of a picture, row by row, or NULL.
 * The pixels must last until the next call. */
KEYFOLD_EXPORT const uint8_t *keyfold_env_render(void *batch, int32_t env, uint16_t *width, uint16_t *height);

#ifdef __cplusplus
}
#endif

#endif
