/* A loader and log callbacks for stdio files. */
#ifndef NEARKIN_FILES_H
#define NEARKIN_FILES_H

#include <stdio.h>

#include "nearkin.h"

/* Defines NAME_read and NAME_rewind for `file`, a FILE * variable. The file holds only floats. */
#define NEARKIN_FILE_LOADER(name, file)                                        \
    static int name##_rewind(void)                                             \
    {                                                                          \
        return file && fseek(file, 0, SEEK_SET) == 0 ? 0 : NEARKIN_FILE_ERROR; \
    }                                                                          \
    static int name##_read(float *out, int n_features, int n_samples)          \
    {                                                                          \
        return nearkin_file_samples(file, out, n_features, n_samples);         \
    }

static inline int nearkin_file_samples(FILE *file, float *out, int n_features, int n_samples)
{
    const size_t sample_bytes = (size_t)n_features * sizeof(float);
    const size_t bytes_read = fread(out, 1, (size_t)n_samples * sample_bytes, file);
    if (ferror(file) || bytes_read % sample_bytes) return NEARKIN_FILE_ERROR;
    return (int)(bytes_read / sample_bytes);
}

/* For a file opened as "a+b": nearkin_log log = {nearkin_file_read, nearkin_file_write, file}; */
static inline int nearkin_file_read(void *context, uint32_t offset, uint8_t *out, int size)
{
    FILE *file = (FILE *)context;
    if (!file) return NEARKIN_FILE_ERROR;
    clearerr(file);
    if (fseek(file, (long)offset, SEEK_SET)) return NEARKIN_FILE_ERROR;
    const size_t bytes_read = fread(out, 1, (size_t)size, file);
    return ferror(file) ? (int)NEARKIN_FILE_ERROR : (int)bytes_read;
}

static inline int nearkin_file_write(void *context, uint32_t offset, const uint8_t *data, int size)
{
    FILE *file = (FILE *)context;
    if (!file || fseek(file, (long)offset, SEEK_SET)) return NEARKIN_FILE_ERROR;
    const size_t bytes_written = fwrite(data, 1, (size_t)size, file);
    return fflush(file) ? (int)NEARKIN_FILE_ERROR : (int)bytes_written;
}

#endif
