#include <float.h>
#include <math.h>

/* Each operation must round on its own, to a float, and NaN must stay NaN. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || defined(_M_FP_FAST) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "fast maths would change the results; add -fno-fast-math after this file's other flags"
#elif FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "excess precision would change the results; on 32-bit x86, add -msse2 -mfpmath=sse"
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#elif defined(_MSC_VER) && !defined(__clang__)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* Unless it is told that the processor has FMA, a compiler for x86-64 calls the maths library for
 * each `fmaf`, which is some thirty times slower. So the function is compiled with and without FMA,
 * and asks the processor. Both versions give the same bits. */
#if defined(__x86_64__) && defined(__linux__) && defined(__GNUC__) && __STDC_HOSTED__ && !defined(__FMA__)
#define KEYFOLD_ASKS_FOR_FMA
#define KEYFOLD_LOCAL static inline __attribute__((always_inline))
#else
#define KEYFOLD_LOCAL static
#endif

/* Under -O2, gcc vectorises only a loop whose length is a multiple of the vector's. */
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic")
#endif

/* Clang defines no macro for most parts of -ffast-math. Its optimiser shows them instead: it knows
 * the answers below only if it may break IEEE 754, and only then does the call remain. A compiler
 * without the `error` attribute fails when it links. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && defined(__has_attribute)
#if __has_attribute(error)
__attribute__((error("fast maths would change the results; add -fno-fast-math after this file's other flags")))
#endif
void keyfold_needs_fno_fast_math(void);

__attribute__((used)) static void refuse_fast_maths(float x) {
    const union { float value; uint32_t bits; }
        same = {x}, sum = {x + 0.0f}, quotient = {x / 3.0f}, product = {x * (1.0f / 3.0f)};
    const bool ignores_nans = x == x;
    const bool ignores_infinities = x == INFINITY;
    const bool ignores_signed_zeros = sum.bits == same.bits;
    const bool uses_reciprocals = quotient.bits == product.bits;
    if (__builtin_constant_p(ignores_nans) || __builtin_constant_p(ignores_infinities) ||
        __builtin_constant_p(ignores_signed_zeros) || __builtin_constant_p(uses_reciprocals)) {
        keyfold_needs_fno_fast_math();
    }
}
#endif
