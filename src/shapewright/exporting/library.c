/* The model's memory and its interface. Each table ends in a spare entry, as C has no empty one. */

enum { SIZES = ${sizes}, SLOTS = ${slots}, WEIGHTS = ${weights}, PORTS = ${ports}, CHECKS = ${checks} };
enum { ${regions}, REGIONS };
enum { LINE_BYTES = 64, PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };

static const struct {
  int region;
  bool per_thread, has_halo; /* A halo must be zeros whenever the sizes change. */
  int above; /* How many entries it has in `below`; -1 if it starts after all in its region. */
} slots[] = {
${slot_table}
};

/* For each slot in turn, the slots that it starts after. */
static const int below[] = {${below}};

static const struct {
  size_t bytes;
  bool is_kept; /* Most are needed only until they have been packed. */
} weights[] = {
${weight_table}
};

/* How the file of weights begins: its kind, its version and a digest of its layout. */
static const unsigned char signature[] = {${signature}};

/* Whether the network takes these values of its symbols. If so, the sizes that kernels count. */
static bool accept_sizes(const int64_t *given, int64_t *sizes) {
${accept}
  return true;
}

static void measure_slots(const int64_t *sizes, int64_t *bytes) {
${measure}
}

struct ${prefix}_model {
  struct call call;
  int threads;
  bool is_placed; /* Whether the arena is laid out for `sizes`. */
  int64_t sizes[SIZES + 1], bad_index;
  char *regions[REGIONS], *bases[SLOTS + WEIGHTS + PORTS];
  int64_t capacities[REGIONS], strides[SLOTS + 1];
};

static int64_t round_up(int64_t bytes, int64_t unit) { return (bytes + unit - 1) / unit * unit; }

/* Huge pages cut TLB misses, and stop the sets of the second-level cache from colliding. */
static char *allocate(int64_t bytes) {
  int64_t unit = bytes >= HUGE_PAGE_BYTES / 4 ? HUGE_PAGE_BYTES : PAGE_BYTES;
  uint64_t size = (uint64_t)round_up(bytes ? bytes : 1, unit);
  char *block = size > PTRDIFF_MAX ? NULL : aligned_alloc((size_t)unit, (size_t)size);
#ifdef MADV_HUGEPAGE
  if (block && unit == HUGE_PAGE_BYTES) madvise(block, (size_t)size, MADV_HUGEPAGE);
#endif
  return block;
}

/* Lays out a region's slots, and grows it if they need more room. */
static bool place(${prefix}_model *model, int region) {
  int64_t bytes[SLOTS + 1] = {0}, starts[SLOTS + 1] = {0}, end = 0;
  measure_slots(model->sizes, bytes);
  const int *lower = below;
  for (int k = 0; k < SLOTS; k++) {
    const int *first = lower;
    if (slots[k].above > 0) lower += slots[k].above;
    if (slots[k].region != region) continue;
    int64_t start = slots[k].above < 0 ? end : 0;
    for (const int *j = first; j < lower; j++)
      if (start < starts[*j] + bytes[*j]) start = starts[*j] + bytes[*j];
    /* Threads keep to their own pages, which is as far as prefetchers reach. */
    int64_t unit = slots[k].per_thread ? PAGE_BYTES : LINE_BYTES;
    model->strides[k] = round_up(bytes[k], unit);
    bytes[k] = model->strides[k] * (slots[k].per_thread ? model->threads : 1);
    starts[k] = round_up(start, unit);
    if (end < starts[k] + bytes[k]) end = starts[k] + bytes[k];
    if (end > INT64_MAX / 2) return false;
  }
  bool grows = !model->regions[region] || end > model->capacities[region];
  if (grows) {
    free(model->regions[region]);
    if (!(model->regions[region] = allocate(model->capacities[region] = end))) return false;
    memset(model->regions[region], 0, (size_t)end);
  }
  for (int k = 0; k < SLOTS; k++) {
    if (slots[k].region != region) continue;
    model->bases[k] = model->regions[region] + starts[k];
    if (!grows && slots[k].has_halo) memset(model->bases[k], 0, (size_t)bytes[k]);
  }
  return true;
}

static ${prefix}_status read_weights(${prefix}_model *model, FILE *file) {
  unsigned char start[sizeof signature];
  if (fread(start, sizeof start, 1, file) != 1 || memcmp(start, signature, sizeof start))
    return ${PREFIX}_STATUS_WRONG_FILE;
  for (int k = 0; k < WEIGHTS; k++) {
    size_t bytes = weights[k].bytes;
    char *weight = aligned_alloc(LINE_BYTES, (size_t)round_up((int64_t)bytes, LINE_BYTES));
    if (!(model->bases[SLOTS + k] = weight)) return ${PREFIX}_STATUS_NO_MEMORY;
    if (fread(weight, 1, bytes, file) != bytes) return ${PREFIX}_STATUS_WRONG_FILE;
  }
  return fgetc(file) == EOF ? ${PREFIX}_STATUS_OK : ${PREFIX}_STATUS_WRONG_FILE;
}

/* Whether an index was out of range since this was last asked. */
static bool take_fault(${prefix}_model *model) {
  int64_t *faults = (void *)model->regions[FAULTS];
  bool is_found = false;
  for (int k = CHECKS; k-- > 0; faults[k] = INT64_MIN)
    if (faults[k] != INT64_MIN) is_found = true, model->bad_index = faults[k];
  return is_found;
}

static ${prefix}_status set_up(${prefix}_model *model, const char *weights_path) {
  FILE *file = fopen(weights_path, "rb");
  if (!file) return ${PREFIX}_STATUS_NO_FILE;
  ${prefix}_status status = read_weights(model, file);
  fclose(file);
  if (status) return status;
  model->call = (struct call){NULL, model->sizes, model->bases, model->strides};
  if (!start_pool(&model->call.pool, model->threads) || !place(model, CONSTANTS) ||
      !place(model, STAGING) || !place(model, FAULTS))
    return ${PREFIX}_STATUS_NO_MEMORY;
  take_fault(model);
  prepare(&model->call);
  free(model->regions[STAGING]), model->regions[STAGING] = NULL;
  for (int k = 0; k < WEIGHTS; k++)
    if (!weights[k].is_kept) free(model->bases[SLOTS + k]), model->bases[SLOTS + k] = NULL;
  return ${PREFIX}_STATUS_OK;
}

${prefix}_status ${prefix}_open(const char *weights_path, int threads, ${prefix}_model **result) {
  ${prefix}_model *model = *result = calloc(1, sizeof *model);
  if (!model) return ${PREFIX}_STATUS_NO_MEMORY;
  model->threads = usable_threads(threads);
  memcpy(model->sizes, (int64_t[]){${least_sizes}}, sizeof model->sizes);
  ${prefix}_status status = set_up(model, weights_path);
  if (status) ${prefix}_close(model), *result = NULL;
  return status;
}

${prefix}_status ${prefix}_run(${parameters}) {
  int64_t sizes[SIZES + 1] = {0};
  if (!accept_sizes((int64_t[]){${given}}, sizes)) return ${PREFIX}_STATUS_BAD_SIZE;
  if (!model->is_placed || memcmp(sizes, model->sizes, sizeof sizes)) {
    memcpy(model->sizes, sizes, sizeof sizes);
    if (!(model->is_placed = place(model, ARENA))) return ${PREFIX}_STATUS_NO_MEMORY;
  }
  memcpy(model->bases + SLOTS + WEIGHTS, (const void *[]){${arrays}}, PORTS * sizeof(char *));
  set_running(model->call.pool, true);
  run(&model->call);
  set_running(model->call.pool, false);
  return take_fault(model) ? ${PREFIX}_STATUS_BAD_INDEX : ${PREFIX}_STATUS_OK;
}

${count_definitions}

int64_t ${prefix}_bad_index(const ${prefix}_model *model) { return model->bad_index; }

const char *${prefix}_message(${prefix}_status status) {
  switch (status) {
    case ${PREFIX}_STATUS_OK: return "success";
    case ${PREFIX}_STATUS_NO_FILE: return "the file of weights cannot be opened";
    case ${PREFIX}_STATUS_WRONG_FILE: return "the weights are truncated, or from another export";
    case ${PREFIX}_STATUS_NO_MEMORY: return "there is not enough memory";
    case ${PREFIX}_STATUS_BAD_SIZE: return "a size breaks the network's requirements";
    case ${PREFIX}_STATUS_BAD_INDEX: return "an index lies outside its table";
  }
  return "unknown status";
}

void ${prefix}_close(${prefix}_model *model) {
  if (!model) return;
  stop_pool(model->call.pool);
  for (int k = 0; k < REGIONS; k++) free(model->regions[k]);
  for (int k = 0; k < WEIGHTS; k++) free(model->bases[SLOTS + k]);
  free(model);
}
