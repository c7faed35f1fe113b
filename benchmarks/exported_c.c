/* Runs an exported `net` on one input: MAIN WEIGHTS INPUT THREADS.
   It prints its top five classes, and then for each count that it reads, the least seconds of
   that many calls. */

#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "net.h"

static float image[3 * 224 * 224], scores[1000];

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static void check(net_status status) {
  if (status) fprintf(stderr, "%s\n", net_message(status)), exit(1);
}

int main(int argc, char **argv) {
  FILE *input = argc == 4 ? fopen(argv[2], "rb") : NULL;
  if (!input || fread(image, sizeof image, 1, input) != 1) return 2;
  net_model *model;
  check(net_open(argv[1], atoi(argv[3]), &model));
  check(net_run(model, image, scores));
  for (int rank = 0; rank < 5; rank++) {
    int best = 0;
    for (int k = 0; k < 1000; k++) best = scores[k] > scores[best] ? k : best;
    printf("%d%c", best, rank < 4 ? ' ' : '\n');
    scores[best] = -INFINITY;
  }
  for (int calls; fflush(stdout), scanf("%d", &calls) == 1;) {
    double least = INFINITY;
    while (calls-- > 0) {
      double start = seconds();
      check(net_run(model, image, scores));
      least = fmin(least, seconds() - start);
    }
    printf("%.9f\n", least);
  }
  net_close(model);
  return 0;
}
