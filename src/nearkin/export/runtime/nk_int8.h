/* Integer distances and dot products, between 16-bit codes in RAM and 8-bit codes in flash. */

#if defined(__ARM_FEATURE_DSP) && !defined(__ARM_BIG_ENDIAN) && \
    (__GNUC__ >= 8 || defined(__clang__))
/* Cortex-M4, M7 and M33 multiply two pairs per instruction. They unpack four bytes as (0, 2) and
   (1, 3), so the 16-bit codes are interleaved in that order. */
#define NK_SIMD_LENGTH(length) ((length) & ~(size_t)3)

static inline size_t nk_interleave_index(size_t j, size_t length)
{
    return j < NK_SIMD_LENGTH(length) ? j ^ (((j ^ j >> 1) & 1) * 3) : j;
}

static inline uint32_t nk_load_word(const void *address)
{
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}

static inline uint32_t nk_add_squares(uint32_t sum, const int16_t *codes, const uint8_t *bytes)
{
    uint32_t even_lanes;
    uint32_t odd_lanes = nk_load_word(bytes);
    __asm__("uxtab16 %1, %3, %2\n\tuxtab16 %2, %4, %2, ror #8\n\t"
            "smlad %0, %1, %1, %0\n\tsmlad %0, %2, %2, %0"
            : "+&r"(sum), "=&r"(even_lanes), "+&r"(odd_lanes)
            : "r"(nk_load_word(codes)), "r"(nk_load_word(codes + 2))
            : "cc");
    return sum;
}

static inline int32_t nk_add_products(int32_t sum, const int16_t *codes, const int8_t *bytes)
{
    uint32_t even_lanes;
    uint32_t odd_lanes = nk_load_word(bytes);
    __asm__("sxtb16 %1, %2\n\tsxtb16 %2, %2, ror #8\n\t"
            "smlad %0, %1, %3, %0\n\tsmlad %0, %2, %4, %0"
            : "+&r"(sum), "=&r"(even_lanes), "+&r"(odd_lanes)
            : "r"(nk_load_word(codes)), "r"(nk_load_word(codes + 2))
            : "cc");
    return sum;
}
#else
static inline size_t nk_interleave_index(size_t j, size_t length)
{
    (void)length;
    return j;
}
#endif

/* Returns the squared distance, or a partial sum that already exceeds `threshold`. The codes are
   negated, because one instruction can unpack and add, but none can unpack and subtract. */
static inline uint32_t nk_compute_int8_distance(const int16_t *negated_codes,
                                                nk_uint8_address bytes, size_t length,
                                                uint32_t threshold)
{
    const int16_t *const end = negated_codes + length;
    uint32_t sum = 0;
#ifdef NK_SIMD_LENGTH
#pragma GCC unroll 16
    for (size_t group = 0; group < length / 4; group++, negated_codes += 4, bytes += 4) {
        sum = nk_add_squares(sum, negated_codes, bytes);
        if (group % 2 && sum > threshold) return sum;
    }
#endif
    for (; negated_codes != end && sum <= threshold; negated_codes++, bytes++) {
        const int16_t difference = (int16_t)(*negated_codes + NK_READ_UINT8(bytes));
        sum += (uint32_t)((int32_t)difference * difference);
    }
    return sum;
}

static inline int32_t nk_compute_int8_dot(const int16_t *codes, nk_int8_address bytes,
                                          size_t length)
{
    const int16_t *const end = codes + length;
    int32_t sum = 0;
#ifdef NK_SIMD_LENGTH
#pragma GCC unroll 4
    for (size_t group = 0; group < length / 4; group++, codes += 4, bytes += 4)
        sum = nk_add_products(sum, codes, bytes);
#endif
    for (; codes != end; codes++, bytes++) sum += (int32_t)*codes * NK_READ_INT8(bytes);
    return sum;
}
