/* Threads, by work stealing. A step's tasks are cut into chunks, which are dealt to a team: the
   caller, and as many workers as there are chunks for. Each has a deque: a range of chunks, packed
   as (end << 32 | next). It takes chunks from the front of its own, so it meets the same weights in
   every call, and then steals from the back of others'. The caller tries them all, so it waits only
   for chunks that have begun, never for a worker that is asleep. An idle worker watches its own
   deque alone. The job is read after a chunk is taken, and cannot change until that chunk is
   counted off. */

struct job {
  const struct call *call;
  routine *code;
  const int32_t *arrays;
  const int64_t *counters;
  int64_t tasks, chunks, team;
};

static void run_chunk(const struct job *job, int64_t chunk, int64_t thread) {
  int64_t end = (chunk + 1) * job->tasks / job->chunks;
  for (int64_t task = chunk * job->tasks / job->chunks; task < end; task++)
    job->code(task, thread, job->counters, job->call, job->arrays);
}

#ifdef SHAPEWRIGHT_NO_THREADS

static int usable_threads(int wanted) { return (void)wanted, 1; }
static bool start_pool(struct pool **pool, int threads) { return (void)threads, *pool = NULL, true; }
static void set_running(struct pool *pool, bool running) { (void)pool, (void)running; }
static void stop_pool(struct pool *pool) { (void)pool; }
static void run_job(struct job *job, double work) { (void)work, run_chunk(job, 0, 0); }

#else

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
  MAX_THREADS = 1024,
  MIN_CHUNK_INSTRUCTIONS = 3000, /* Handing a step over costs about as much. */
  CHUNKS_PER_THREAD = 8,         /* Spare ones let a thread steal from one that is held up. */
  NEAR_VICTIMS = 8,              /* Beyond these, a thief doubles the distance. */
  SPINS_PER_YIELD = 1024,
  IDLE_NANOSECONDS = 1000000 /* Waking takes half as long as a small model's call. */
};

/* Neighbouring cache lines are fetched together, so what threads write lies two apart. */
struct worker {
  _Alignas(128) _Atomic uint64_t deque;
  struct pool *pool;
  pthread_t thread;
};

struct pool {
  int threads, started;
  pthread_mutex_t lock;
  pthread_cond_t alarm;
  _Alignas(128) atomic_bool running;
  atomic_bool stopping;
  atomic_int sleepers;
  _Alignas(128) struct job job;
  _Alignas(128) _Atomic int64_t pending;
  struct worker workers[]; /* The first is the caller. */
};

/* Waits a moment. Now and then it offers the core to a thread that has work, and says so. */
static bool relax(uint64_t spins) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
  if (spins % SPINS_PER_YIELD) return false;
  sched_yield();
  return true;
}

/* Runs chunks from one deque until it is empty, and says how many. */
static int64_t drain(struct pool *pool, int64_t owner, int64_t self) {
  _Atomic uint64_t *place = &pool->workers[owner].deque;
  uint64_t deque = atomic_load(place);
  int64_t ran = 0;
  while ((uint32_t)deque < deque >> 32) {
    uint64_t rest = owner == self ? deque + 1 : deque - ((uint64_t)1 << 32);
    if (!atomic_compare_exchange_weak(place, &deque, rest)) continue;
    run_chunk(&pool->job, owner == self ? (uint32_t)deque : (uint32_t)(rest >> 32), self);
    ran++, deque = atomic_load(place);
  }
  return ran;
}

/* Steals what it can, and then counts that off with the chunks that this thread already `ran`. If
   each worker tried all the others, a step on n threads would move n * n cache lines. */
static void steal(struct pool *pool, int64_t self, int64_t ran) {
  int64_t team = pool->job.team;
  for (int64_t ahead = 1; ahead < team; ahead += !self || ahead < NEAR_VICTIMS ? 1 : ahead)
    ran += drain(pool, (self + ahead) % team, self);
  atomic_fetch_sub(&pool->pending, ran);
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *serve(void *argument) {
  struct worker *worker = argument;
  struct pool *pool = worker->pool;
  int64_t self = worker - pool->workers, idle_since = 0;
  for (uint64_t spins = 1; !atomic_load(&pool->stopping); spins++) {
    int64_t ran = drain(pool, self, self);
    if (ran) steal(pool, self, ran), idle_since = 0, spins = 1;
    if (!relax(spins) || atomic_load(&pool->running)) continue;
    if (!idle_since) idle_since = nanoseconds();
    if (nanoseconds() - idle_since < IDLE_NANOSECONDS) continue;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    if (!atomic_load(&pool->stopping)) pthread_cond_wait(&pool->alarm, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
    idle_since = 0;
  }
  return NULL;
}

static void wake(struct pool *pool) {
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->alarm);
  pthread_mutex_unlock(&pool->lock);
}

static int usable_threads(int wanted) {
  return wanted < 1 ? 1 : wanted > MAX_THREADS ? MAX_THREADS : wanted;
}

/* If a worker cannot be started, the others steal its chunks. */
static bool start_pool(struct pool **result, int threads) {
  size_t bytes = sizeof(struct pool) + (size_t)threads * sizeof(struct worker);
  struct pool *pool = *result = aligned_alloc(_Alignof(struct pool), bytes);
  if (!pool) return false;
  memset(pool, 0, bytes);
  pool->threads = threads;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->alarm, NULL);
  for (pool->started = 1; pool->started < threads; pool->started++) {
    struct worker *worker = &pool->workers[pool->started];
    worker->pool = pool;
    if (pthread_create(&worker->thread, NULL, serve, worker)) break;
  }
  return true;
}

static void set_running(struct pool *pool, bool running) { atomic_store(&pool->running, running); }

static void stop_pool(struct pool *pool) {
  if (!pool) return;
  atomic_store(&pool->stopping, true);
  wake(pool);
  for (int k = 1; k < pool->started; k++) pthread_join(pool->workers[k].thread, NULL);
  pthread_cond_destroy(&pool->alarm);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

static void run_job(struct job *job, double work) {
  struct pool *pool = job->call->pool;
  int64_t threads = pool->threads, chunks = threads * CHUNKS_PER_THREAD;
  if (work < (double)(chunks * MIN_CHUNK_INSTRUCTIONS))
    chunks = (int64_t)work / MIN_CHUNK_INSTRUCTIONS;
  if (chunks > threads) chunks -= chunks % threads;
  if (chunks > job->tasks) chunks = job->tasks;
  if (threads == 1 || chunks < 2) {
    run_chunk(job, 0, 0);
    return;
  }
  int64_t team = chunks < threads ? chunks : threads;
  job->chunks = chunks, job->team = team;
  pool->job = *job;
  atomic_store_explicit(&pool->pending, chunks, memory_order_relaxed);
  for (int64_t k = team; k-- > 0;) {
    int64_t deque = (k + 1) * chunks / team << 32 | k * chunks / team;
    atomic_store_explicit(&pool->workers[k].deque, (uint64_t)deque, memory_order_release);
  }
  if (atomic_load(&pool->sleepers)) wake(pool);
  steal(pool, 0, drain(pool, 0, 0));
  for (uint64_t spins = 1; atomic_load(&pool->pending); spins++) relax(spins);
}

#endif

static void launch(const struct call *call, routine *code, const int32_t *arrays, int64_t tasks,
                   double work, const int64_t *counters) {
  run_job(&(struct job){call, code, arrays, counters, tasks, 1, 1}, work);
}
