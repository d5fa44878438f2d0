/* Loaders for an array of floats. read_samples takes no cursor, so each macro defines a pair of
   functions, NAME_read and NAME_rewind, that share a static one:

       static const float samples[] NEARKIN_FLASH = {...};
       NEARKIN_FLASH_LOADER(flash, samples, 120)
       ...
       model_use_loader(flash_read, flash_rewind);
*/
#ifndef NEARKIN_LOADERS_H
#define NEARKIN_LOADERS_H

#include <string.h>

#include "nearkin.h"

#define NEARKIN_ARRAY_LOADER(name, samples, sample_count, copy_bytes)           \
    static size_t name##_position;                                              \
    static int name##_rewind(void)                                              \
    {                                                                           \
        name##_position = 0;                                                    \
        return 0;                                                               \
    }                                                                           \
    static int name##_read(float *out, int n_features, int n_samples)           \
    {                                                                           \
        const size_t nk_stride = (size_t)n_features;                            \
        size_t nk_n_copied = (size_t)(sample_count) - name##_position;          \
        if (nk_n_copied > (size_t)n_samples) nk_n_copied = (size_t)n_samples;   \
        copy_bytes(out, samples, name##_position * nk_stride * sizeof(float),   \
                   nk_n_copied * nk_stride * sizeof(float));                    \
        name##_position += nk_n_copied;                                         \
        return (int)nk_n_copied;                                                \
    }

#define NK_COPY_FROM_RAM(out, array, offset, size) \
    memcpy(out, (const char *)(array) + (offset), size)

#if defined(__AVR_HAVE_ELPM__)
/* The array may lie beyond 64 kB, the range of a pointer. */
#define NK_COPY_FROM_FLASH(out, array, offset, size) \
    memcpy_PF(out, __extension__ pgm_get_far_address((array)[0]) + (offset), size)
#elif defined(__AVR__)
#define NK_COPY_FROM_FLASH(out, array, offset, size) \
    memcpy_P(out, (const char *)(array) + (offset), size)
#else
#define NK_COPY_FROM_FLASH NK_COPY_FROM_RAM
#endif

#define NEARKIN_RAM_LOADER(name, samples, sample_count) \
    NEARKIN_ARRAY_LOADER(name, samples, sample_count, NK_COPY_FROM_RAM)

#define NEARKIN_FLASH_LOADER(name, samples, sample_count) \
    NEARKIN_ARRAY_LOADER(name, samples, sample_count, NK_COPY_FROM_FLASH)

#endif
