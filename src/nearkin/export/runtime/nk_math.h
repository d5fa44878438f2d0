/* Reads of constant arrays, and the math functions that would otherwise link a kilobyte of libm.

   The nk_*.h files are the body of a model's .c file, which defines the constant arrays and the NK_
   macros and then includes them. All their symbols are static, so any number of models link. */
#include <float.h>
#include <stddef.h>
#include <string.h>

#ifdef __AVR_HAVE_ELPM__
/* Flash exceeds 64 kB, the range of a pointer, so addresses are 32-bit integers. The arrays are
   linked among the code, which leaves the first 64 kB to the program's own PROGMEM data. Their
   lengths are even, because instructions are aligned to 2 bytes. */
typedef uint_farptr_t nk_uint8_address;
typedef uint_farptr_t nk_int8_address;
#define NK_CONSTANT_ARRAY(array, length) \
    array[(length) + (length) % 2] __attribute__((section(".text." #array)))
#define NK_ADDRESS(array, i) \
    (__extension__ pgm_get_far_address(array) + (size_t)(i) * sizeof *(array))
#else
typedef const uint8_t *nk_uint8_address;
typedef const int8_t *nk_int8_address;
#define NK_CONSTANT_ARRAY(array, length) array[length] NEARKIN_FLASH
#define NK_ADDRESS(array, i) ((array) + (i))
#endif

#if defined(__AVR_HAVE_ELPM__)
#define NK_READ_UINT8(address) pgm_read_byte_far(address)
#define NK_READ_INT8(address) ((int8_t)pgm_read_byte_far(address))
#define NK_READ_UINT16(address) pgm_read_word_far(address)
#define NK_READ_UINT32(address) pgm_read_dword_far(address)
#define NK_READ_FLOAT32(address) pgm_read_float_far(address)
#elif defined(__AVR__)
#define NK_READ_UINT8(address) pgm_read_byte(address)
#define NK_READ_INT8(address) ((int8_t)pgm_read_byte(address))
#define NK_READ_UINT16(address) pgm_read_word(address)
#define NK_READ_UINT32(address) pgm_read_dword(address)
#define NK_READ_FLOAT32(address) pgm_read_float(address)
#else
#define NK_READ_UINT8(address) (*(address))
#define NK_READ_INT8(address) (*(address))
#define NK_READ_UINT16(address) (*(address))
#define NK_READ_UINT32(address) (*(address))
#define NK_READ_FLOAT32(address) (*(address))
#endif

typedef union {
    float value;
    uint32_t bits;
} nk_float_bits;

/* Tests the exponent bits, because -ffast-math removes floating-point tests for NaN. */
static inline int nk_is_all_finite(const float *values, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        const nk_float_bits element = {values[i]};
        if ((element.bits & 0x7F800000) == 0x7F800000) return 0;
    }
    return 1;
}

/* Maps NaN to `minimum`. */
static inline float nk_clamp(float x, float minimum, float maximum)
{
    return x > minimum ? (x < maximum ? x : maximum) : minimum;
}

static inline float nk_abs(float x) { return x < 0 ? -x : x; }

/* Returns the nearest integer in [-limit, limit]. A cast is a floor only for positive values. */
static inline int16_t nk_round_to_int16(float x, int limit)
{
    return (int16_t)((int)nk_clamp(x + ((float)limit + 0.5f), 0, 2 * (float)limit) - limit);
}

/* Halving the exponent is within 7%, and each Newton iteration doubles the correct digits. */
static inline float nk_sqrt(float x)
{
    nk_float_bits root = {x};
    if (x < FLT_MIN) return 0;
    root.bits = (root.bits >> 1) + 0x1FC00000;
    for (int iteration = 0; iteration < 3; iteration++)
        root.value = 0.5f * (root.value + x / root.value);
    return root.value;
}

/* Returns exp2(-x) for x >= 0, to five digits. */
static inline float nk_exp2_negative(float x)
{
    if (x > 24) return 0;
    const int exponent = (int)(x + 0.5f);
    const float t = 0.69314718f * ((float)exponent - x);
    const float high_order_terms = 1 / 6.0f + t * (1 / 24.0f + t * (1 / 120.0f));
    nk_float_bits result = {1 + t * (1 + t * (0.5f + t * high_order_terms))};
    result.bits -= (uint32_t)exponent << 23;
    return result.value;
}

/* Returns the index of the first maximum. Writes `probabilities` unless it is NULL. */
static inline int nk_select_class(const float *weights, float total_weight, float *probabilities,
                                  int n_classes)
{
    int best_index = 0;
    for (int class_index = 0; class_index < n_classes; class_index++) {
        if (weights[class_index] > weights[best_index]) best_index = class_index;
        if (probabilities) probabilities[class_index] = weights[class_index] / total_weight;
    }
    return best_index;
}
