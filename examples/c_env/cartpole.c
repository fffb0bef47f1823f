/* CartPole (Barto et al. 1983) as a simulator in C. From this folder:
 *
 *     cc -O2 -shared -fPIC -I ../../envs/include cartpole.c -o libcartpole.so -lm
 *     keyfold train cartpole.yaml
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "keyfold_env.h"

typedef struct {
    double x, velocity, angle, spin;
} Cart;

typedef struct {
    int32_t num_envs;
    double gravity;
    Cart carts[];
} Batch;

static const double POLE_MASS = 0.1, TOTAL_MASS = 1.1, HALF_POLE = 0.5, FORCE = 10.0, SECONDS = 0.02;
static const double MOST_X = 2.4, MOST_ANGLE = 0.20943951023931953; /* The angle is 12 degrees. */

static const KeyfoldSpace OBSERVATION = {.kind = KEYFOLD_BOX, .rank = 1, .sizes = (const int32_t[]){4}};
static const KeyfoldSpace ACTION = {.kind = KEYFOLD_DISCRETE, .rank = 1, .sizes = (const int32_t[]){2}};
static const KeyfoldAgent AGENT = {
    .observation = &OBSERVATION, .observation_parts = 1, .action = &ACTION, .action_parts = 1};

uint32_t keyfold_env_version(void) { return KEYFOLD_ENV_VERSION; }

void *keyfold_env_open(int32_t num_envs, KeyfoldOptions *options, KeyfoldSpec *spec, KeyfoldError *error) {
    const char *given = keyfold_option(options, "gravity");
    char *rest = NULL;
    double gravity = given ? strtod(given, &rest) : 9.8;
    if (given && (rest == given || *rest)) {
        snprintf(error->message, sizeof error->message, "`gravity` is `%s`, but must be a number", given);
        return NULL;
    }
    Batch *batch = calloc(1, sizeof(Batch) + (size_t)num_envs * sizeof(Cart));
    if (!batch) {
        snprintf(error->message, sizeof error->message, "there is no memory for %d carts", num_envs);
        return NULL;
    }
    batch->num_envs = num_envs;
    batch->gravity = gravity;
    *spec = (KeyfoldSpec){.agents = &AGENT, .num_agents = 1, .max_episode_steps = 500};
    return batch;
}

/* A number from -0.05 to 0.05. The generator's state is the caller's, because `rand` is shared by
 * all environments. */
static double small_number(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return 0.1 * (double)(*state >> 11) / 9007199254740992.0 - 0.05;
}

static void observe(const Cart *cart, int32_t env, const KeyfoldBuffers *buffers) {
    float *row = (float *)buffers->observations + 4 * env;
    row[0] = (float)cart->x;
    row[1] = (float)cart->velocity;
    row[2] = (float)cart->angle;
    row[3] = (float)cart->spin;
}

int32_t keyfold_env_reset(void *batch, int32_t env, uint64_t seed, const KeyfoldBuffers *buffers,
                          KeyfoldError *error) {
    (void)error;
    Cart *cart = &((Batch *)batch)->carts[env];
    cart->x = small_number(&seed);
    cart->velocity = small_number(&seed);
    cart->angle = small_number(&seed);
    cart->spin = small_number(&seed);
    observe(cart, env, buffers);
    return 0;
}

int32_t keyfold_env_step(void *own, const KeyfoldBuffers *buffers, KeyfoldError *error) {
    (void)error;
    Batch *batch = own;
    const int32_t *actions = buffers->actions;
    for (int32_t env = 0; env < batch->num_envs; env++) {
        Cart *cart = &batch->carts[env];
        double sine = sin(cart->angle), cosine = cos(cart->angle);
        double force = actions[env] == 1 ? FORCE : -FORCE;
        double push = (force + POLE_MASS * HALF_POLE * cart->spin * cart->spin * sine) / TOTAL_MASS;
        double turning = (batch->gravity * sine - cosine * push) /
                         (HALF_POLE * (4.0 / 3.0 - POLE_MASS * cosine * cosine / TOTAL_MASS));
        cart->x += SECONDS * cart->velocity;
        cart->velocity += SECONDS * (push - POLE_MASS * HALF_POLE * turning * cosine / TOTAL_MASS);
        cart->angle += SECONDS * cart->spin;
        cart->spin += SECONDS * turning;

        observe(cart, env, buffers);
        buffers->rewards[env] = 1.0f;
        if (fabs(cart->x) > MOST_X || fabs(cart->angle) > MOST_ANGLE) {
            buffers->statuses[env] = KEYFOLD_TERMINATED;
        }
    }
    return 0;
}

void keyfold_env_close(void *batch) { free(batch); }

size_t keyfold_env_save(void *batch, int32_t env, void *out, size_t capacity) {
    if (capacity >= sizeof(Cart)) {
        memcpy(out, &((Batch *)batch)->carts[env], sizeof(Cart));
    }
    return sizeof(Cart);
}

int32_t keyfold_env_restore(void *batch, int32_t env, const void *saved, size_t size, KeyfoldError *error) {
    if (size != sizeof(Cart)) {
        snprintf(error->message, sizeof error->message, "the saved state has %zu bytes", size);
        return 1;
    }
    memcpy(&((Batch *)batch)->carts[env], saved, size);
    return 0;
}
