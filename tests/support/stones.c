/* Two players take one to three of seven stones in turn, and whoever takes the last one wins.
 * Macros and options make it misbehave. */
#include <stdio.h>
#include <stdlib.h>

#include "keyfold_env.h"

#ifndef VERSION
#define VERSION KEYFOLD_ENV_VERSION
#endif

typedef struct {
    int32_t left;
    float seat;
} Observation;

typedef struct {
    int32_t num_envs, failing_env;
} Batch;

static const KeyfoldSpace PARTS[] = {
    {.kind = KEYFOLD_DISCRETE, .rank = 1, .sizes = (const int32_t[]){8}, .name = "left"},
    {.kind = KEYFOLD_BOX, .rank = 1, .sizes = (const int32_t[]){1}, .name = "seat"},
};
static const KeyfoldSpace ACTION = {.kind = KEYFOLD_DISCRETE, .rank = 1, .sizes = (const int32_t[]){3}};
static const KeyfoldAgent AGENTS[] = {{PARTS, 2, &ACTION, 1, 1, "north"}, {PARTS, 2, &ACTION, 1, 1, "south"}};

uint32_t keyfold_env_version(void) { return VERSION; }

void *keyfold_env_open(int32_t num_envs, KeyfoldOptions *options, KeyfoldSpec *spec, KeyfoldError *error) {
    (void)error;
    const char *failing = keyfold_option(options, "failing_env");
    Batch *batch = malloc(sizeof(Batch));
    *batch = (Batch){num_envs, failing ? atoi(failing) : -1};
    if (!keyfold_option(options, "says_nothing")) {
        *spec = (KeyfoldSpec){.agents = AGENTS, .num_agents = 2, .take_turns = 1, .state_size = 1};
    }
    return batch;
}

/* The buffers are the only state. */
static void show(int32_t env, int32_t left, int32_t turn, const KeyfoldBuffers *buffers) {
    for (int32_t agent = 0; agent < 2; agent++) {
        int32_t row = 2 * env + agent;
        ((Observation *)buffers->observations)[row] = (Observation){left, (float)agent};
        buffers->statuses[row] = !left ? KEYFOLD_TERMINATED : agent == turn ? KEYFOLD_ACTING : KEYFOLD_WAITING;
        for (int32_t choice = 0; choice < 3; choice++) {
            buffers->masks[3 * row + choice] = agent == turn && choice < left;
        }
    }
    buffers->states[env] = (float)turn;
}

int32_t keyfold_env_reset(void *batch, int32_t env, uint64_t seed, const KeyfoldBuffers *buffers,
                          KeyfoldError *error) {
    (void)batch, (void)error;
    show(env, 7, (int32_t)(seed % 2), buffers);
    return 0;
}

#ifndef WITHOUT_STEP
int32_t keyfold_env_step(void *own, const KeyfoldBuffers *buffers, KeyfoldError *error) {
    Batch *batch = own;
    for (int32_t env = 0; env < batch->num_envs; env++) {
        int32_t turn = (int32_t)buffers->states[env];
        int32_t left = ((Observation *)buffers->observations)[2 * env].left;
        left -= 1 + ((const int32_t *)buffers->actions)[2 * env + turn];
        if (left < 0 || env == batch->failing_env) {
            error->env = env;
            snprintf(error->message, sizeof error->message, "the table fell over");
            return 1;
        }
        if (left == 0) {
            buffers->rewards[2 * env + turn] = 1;
            buffers->rewards[2 * env + 1 - turn] = -1;
        }
        show(env, left, 1 - turn, buffers);
    }
    return 0;
}
#endif

void keyfold_env_close(void *batch) { free(batch); }

size_t keyfold_env_save(void *batch, int32_t env, void *out, size_t capacity) {
    (void)batch, (void)env, (void)out, (void)capacity;
    return 0;
}

#ifndef WITHOUT_RESTORE
int32_t keyfold_env_restore(void *batch, int32_t env, const void *saved, size_t size, KeyfoldError *error) {
    (void)batch, (void)env, (void)saved, (void)size, (void)error;
    return 0;
}
#endif

const uint8_t *keyfold_env_render(void *batch, int32_t env, uint16_t *width, uint16_t *height) {
    static const uint8_t pixels[] = {255, 0, 0, 0, 0, 255};
    (void)batch, (void)env;
    *width = 2;
    *height = 1;
    return pixels;
}
