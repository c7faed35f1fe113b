/* A network exported by Shapewright. It needs only the C library, libm and threads:

     cc -O2 -march=native -pthread main.c NAME.c -lm

   Its kernels are tuned for ${target}. With -DSHAPEWRIGHT_NO_THREADS it needs no threads. */

#ifndef ${PREFIX}_NETWORK_H
#define ${PREFIX}_NETWORK_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${prefix}_model ${prefix}_model;

typedef enum {
  ${PREFIX}_STATUS_OK,
  ${PREFIX}_STATUS_NO_FILE,    /* The weights cannot be opened; errno says why. */
  ${PREFIX}_STATUS_WRONG_FILE, /* They are truncated, or belong to another export. */
  ${PREFIX}_STATUS_NO_MEMORY,
  ${PREFIX}_STATUS_BAD_SIZE, /* A size breaks the requirements of ${prefix}_run. */
  ${PREFIX}_STATUS_BAD_INDEX /* An index, such as a token id, lies outside its table. */
} ${prefix}_status;

/* Reads and packs the weights. `threads` counts the caller. On failure `*model` is NULL. */
${prefix}_status ${prefix}_open(const char *weights_path, int threads, ${prefix}_model **model);

/* Runs the network. Arrays are dense and row-major, and no output may overlap another array.
   A model takes one call at a time.

${contract} */
${prefix}_status ${prefix}_run(${parameters});

/* The number of elements in each output, or -1 if the sizes break the requirements. */
${count_declarations}

/* The index that last gave ${PREFIX}_STATUS_BAD_INDEX. */
int64_t ${prefix}_bad_index(const ${prefix}_model *model);

/* A status in words. */
const char *${prefix}_message(${prefix}_status status);

/* Frees a model, which may be NULL. */
void ${prefix}_close(${prefix}_model *model);

#ifdef __cplusplus
}
#endif

#endif
