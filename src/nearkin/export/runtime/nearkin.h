/* The error codes and callback types that all exported models share. */
#ifndef NEARKIN_H
#define NEARKIN_H

#include <stdint.h>

/* A callback's negative return value reaches the caller unchanged, so these avoid errno's range. */
enum {
    NEARKIN_BAD_ROW = -1001,      /* NaN or infinity; or all zeros, under cosine distance */
    NEARKIN_BAD_TARGET = -1002,   /* not a class index, or not finite */
    NEARKIN_NO_NEIGHBORS = -1003, /* no sample within the radius, or no samples at all */
    NEARKIN_BAD_CALLBACK = -1004, /* a callback returned a count above the requested one */
    NEARKIN_NO_STORE = -1005,     /* learning requires a store with capacity >= 1 */
    NEARKIN_FOREIGN_LOG = -1006,  /* the log was written for other features or classes */
    NEARKIN_LOG_FULL = -1007,     /* the log accepted only part of a record */
    NEARKIN_FILE_ERROR = -1008
};

/* Writes at most n_samples samples of n_features floats each: the raw features, then the targets.
   Returns the number of samples written, 0 at the end, or a negative error code. */
typedef int (*nearkin_read_samples)(float *out, int n_features, int n_samples);

/* Seeks to the first sample. Returns 0, or a negative error code. */
typedef int (*nearkin_rewind)(void);

/* Persistent storage. Each callback returns the number of bytes transferred, or a negative error
   code. Past the end of the log, read returns no bytes, or bytes that are all 0x00 or all 0xFF. */
typedef struct {
    int (*read)(void *context, uint32_t offset, uint8_t *out, int size);
    int (*write)(void *context, uint32_t offset, const uint8_t *data, int size);
    void *context;
} nearkin_log;

/* Keeps a constant array out of RAM. */
#ifdef __AVR__
#include <avr/pgmspace.h>
#define NEARKIN_FLASH PROGMEM
#else
#define NEARKIN_FLASH
#endif

#endif
