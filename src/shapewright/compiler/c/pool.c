/* Threads. Each has a ticket: a range of a step's shares, packed as (end << 32 | next). It takes
   shares from the front of its own, so it meets the same weights in every call, and then from the
   back of the others'. The caller therefore waits only for shares that have begun, never for a
   worker that is asleep. The job is read after a share is taken, and cannot change until that
   share is counted off. */

struct job {
  const struct call *call;
  routine *code;
  const int32_t *arrays;
  int64_t tasks, shares, iteration;
};

static void run_share(const struct job *job, int64_t share, int64_t thread) {
  int64_t end = (share + 1) * job->tasks / job->shares;
  for (int64_t task = share * job->tasks / job->shares; task < end; task++)
    job->code(task, thread, job->iteration, job->call, job->arrays);
}

#ifdef SHAPEWRIGHT_NO_THREADS

static int usable_threads(int wanted) { return (void)wanted, 1; }
static bool start_pool(struct pool **pool, int threads) { return (void)threads, *pool = NULL, true; }
static void set_running(struct pool *pool, bool running) { (void)pool, (void)running; }
static void stop_pool(struct pool *pool) { (void)pool; }
static void run_job(struct job *job, double work) { (void)work, run_share(job, 0, 0); }

#else

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>

enum {
  MAX_THREADS = 1024,
  MIN_SHARE_INSTRUCTIONS = 3000, /* Sharing a step costs about as much. */
  SHARES_PER_THREAD = 8,         /* Spare ones let a thread take over from one that is held up. */
  SPINS_PER_YIELD = 1024,
  IDLE_NANOSECONDS = 1000000 /* Waking takes half as long as a small model's call. */
};

/* Neighbouring cache lines are fetched together, so what threads write lies two apart. */
struct worker {
  _Alignas(128) _Atomic uint64_t ticket;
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

/* Runs shares until no ticket has any, and says whether there were some. */
static bool drain(struct pool *pool, int self) {
  int64_t ran = 0;
  for (int turn = 0; turn < pool->threads; turn++) {
    _Atomic uint64_t *place = &pool->workers[(self + turn) % pool->threads].ticket;
    uint64_t ticket = atomic_load(place);
    while ((uint32_t)ticket < ticket >> 32) {
      uint64_t rest = turn ? ticket - ((uint64_t)1 << 32) : ticket + 1;
      if (!atomic_compare_exchange_weak(place, &ticket, rest)) continue;
      run_share(&pool->job, turn ? (uint32_t)(rest >> 32) : (uint32_t)ticket, self);
      ran++, ticket = atomic_load(place);
    }
  }
  if (ran) atomic_fetch_sub(&pool->pending, ran);
  return ran;
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void *serve(void *argument) {
  struct worker *worker = argument;
  struct pool *pool = worker->pool;
  int64_t idle_since = 0;
  for (uint64_t spins = 1; !atomic_load(&pool->stopping); spins++) {
    if (drain(pool, (int)(worker - pool->workers))) idle_since = 0, spins = 1;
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

/* If a worker cannot be started, the others take its shares. */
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
  int64_t threads = pool->threads, shares = threads * SHARES_PER_THREAD;
  if (work < (double)(shares * MIN_SHARE_INSTRUCTIONS))
    shares = (int64_t)work / MIN_SHARE_INSTRUCTIONS;
  if (shares > threads) shares -= shares % threads;
  if (shares > job->tasks) shares = job->tasks;
  if (threads == 1 || shares < 2) {
    run_share(job, 0, 0);
    return;
  }
  job->shares = shares;
  pool->job = *job;
  atomic_store_explicit(&pool->pending, shares, memory_order_relaxed);
  for (int64_t k = threads; k-- > 0;) {
    int64_t ticket = (k + 1) * shares / threads << 32 | k * shares / threads;
    atomic_store_explicit(&pool->workers[k].ticket, (uint64_t)ticket, memory_order_release);
  }
  if (atomic_load(&pool->sleepers)) wake(pool);
  drain(pool, 0);
  for (uint64_t spins = 1; atomic_load(&pool->pending); spins++) relax(spins);
}

#endif

static void launch(const struct call *call, routine *code, const int32_t *arrays, int64_t tasks,
                   double work, int64_t iteration) {
  run_job(&(struct job){call, code, arrays, tasks, 1, iteration}, work);
}
