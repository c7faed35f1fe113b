; Runs a table of steps on the calling thread and a pool of workers, by work stealing.
;
; A step's tasks are cut into chunks, which are dealt to a team: the caller, and as many workers as
; there are chunks for. Every thread has a deque: a range of chunks, packed as (end << 32 | next).
; It takes chunks from the front of its own, so it meets the same weights in every call, and then
; steals from the back of others'. The caller tries them all, so it never waits for a worker that is
; asleep or descheduled, only for chunks that have begun. An idle worker watches its own deque
; alone, which stays in its cache until it is dealt something.
;
; The job is read after a chunk is taken, and cannot change until that chunk is counted off.
;
; pool.py mirrors %Pool, tables.py %Step and %Branch, and frames.py %Call. A %Line is two cache
; lines, since neighbouring lines are fetched together.

%Step = type { ptr, ptr, i64, i64 }    ; routine, arrays, tasks, chunks
; A row of the same table, on each side of a scan's body. The distance is forwards in the first.
%Branch = type { ptr, i64, i64, i64 }  ; null, depth, iterations, distance in rows
%Call = type { ptr, ptr, ptr, i64, [0 x i64] }  ; pool, first row, end of rows, depth, bases
%Job = type { ptr, ptr, ptr, i64, <4 x i64> }   ; step, counters, bases, team size, a few counters
%Line = type [16 x i64]
%Pool = type [0 x %Line]
; line 0: threads, idle spins before a worker sleeps, the system's yield function
; line 1: calls that are running, whether one of them has the workers
; line 2: the job    line 3: chunks not yet finished    line 4 on: deques

; Runs the adjacent tasks that make up one of `chunks` chunks.
define internal void @run_chunk(ptr %step, i64 %chunk, i64 %chunks, i64 %thread, ptr %counters, ptr %bases) {
entry:
  %routine = load ptr, ptr %step
  %arrays.at = getelementptr %Step, ptr %step, i64 0, i32 1
  %arrays = load ptr, ptr %arrays.at
  %tasks.at = getelementptr %Step, ptr %step, i64 0, i32 2
  %tasks = load i64, ptr %tasks.at
  %below = mul i64 %chunk, %tasks
  %above = add i64 %below, %tasks
  %first = udiv i64 %below, %chunks
  %end = udiv i64 %above, %chunks
  br label %test
test:
  %task = phi i64 [ %first, %entry ], [ %task.next, %work ]
  %more = icmp ult i64 %task, %end
  br i1 %more, label %work, label %done
work:
  call void %routine(i64 %task, i64 %thread, ptr %counters, ptr %bases, ptr %arrays)
  %task.next = add i64 %task, 1
  br label %test
done:
  ret void
}

; Waits a moment. Now and then it offers the core to a thread that has work.
define internal void @relax(ptr %pool, i64 %spins) {
  $PAUSE
  %phase = and i64 %spins, 1023
  %due = icmp eq i64 %phase, 1023
  br i1 %due, label %offer, label %done
offer:
  %yield.at = getelementptr i64, ptr %pool, i64 2
  %yield = load ptr, ptr %yield.at
  call i32 %yield()
  br label %done
done:
  ret void
}

; Runs chunks from one deque until it is empty, and returns how many it ran.
define internal i64 @drain(ptr %pool, i64 %owner, i64 %self) {
entry:
  %job = getelementptr %Pool, ptr %pool, i64 0, i64 2
  %line = add i64 %owner, 4
  %deque.at = getelementptr %Pool, ptr %pool, i64 0, i64 %line
  %own = icmp eq i64 %owner, %self
  br label %look
look:
  %ran = phi i64 [ 0, %entry ], [ %ran, %take ], [ %ran.more, %work ]
  %deque = load atomic i64, ptr %deque.at monotonic, align 8
  %next = and i64 %deque, 4294967295
  %end = lshr i64 %deque, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %take, label %done
take:
  %change = select i1 %own, i64 1, i64 -4294967296
  %rest = add i64 %deque, %change
  %swap = cmpxchg ptr %deque.at, i64 %deque, i64 %rest acquire monotonic
  %taken = extractvalue { i64, i1 } %swap, 1
  br i1 %taken, label %work, label %look
work:
  %last = sub i64 %end, 1
  %chunk = select i1 %own, i64 %next, i64 %last
  %step = load ptr, ptr %job
  %counters.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %counters = load ptr, ptr %counters.at
  %bases.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %bases = load ptr, ptr %bases.at
  %chunks.at = getelementptr %Step, ptr %step, i64 0, i32 3
  %chunks = load i64, ptr %chunks.at
  call void @run_chunk(ptr %step, i64 %chunk, i64 %chunks, i64 %self, ptr %counters, ptr %bases)
  %ran.more = add i64 %ran, 1
  br label %look
done:
  ret i64 %ran
}

; Steals what it can, and then counts that off with the `own` chunks that this thread has run.
; A worker tries the next eight threads and then doubles the distance. If each tried all, a step on
; n threads would move n * n cache lines.
define internal void @steal(ptr %pool, i64 %self, i64 %own) {
entry:
  %job = getelementptr %Pool, ptr %pool, i64 0, i64 2
  %team.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %team = load i64, ptr %team.at
  %is.caller = icmp eq i64 %self, 0
  br label %try
try:
  %distance = phi i64 [ 1, %entry ], [ %distance.next, %try ]
  %ran = phi i64 [ %own, %entry ], [ %ran.more, %try ]
  %ahead = add i64 %self, %distance
  %around = sub i64 %ahead, %team
  %inside = icmp ult i64 %ahead, %team
  %victim = select i1 %inside, i64 %ahead, i64 %around
  %stolen = call i64 @drain(ptr %pool, i64 %victim, i64 %self)
  %ran.more = add i64 %ran, %stolen
  %near = icmp ult i64 %distance, 8
  %each = or i1 %near, %is.caller
  %stride = select i1 %each, i64 1, i64 %distance
  %distance.next = add i64 %distance, %stride
  %more = icmp ult i64 %distance.next, %team
  br i1 %more, label %try, label %count
count:
  %pending.at = getelementptr %Pool, ptr %pool, i64 0, i64 3
  atomicrmw sub ptr %pending.at, i64 %ran.more release
  ret void
}

; Deals a step of at least two chunks to the team, takes part, and waits until all are finished.
define internal void @fork_join(ptr %pool, ptr %step, i64 %chunks, i64 %depth, ptr %counters, ptr %bases) {
entry:
  %threads = load i64, ptr %pool
  %team = call i64 @llvm.umin.i64(i64 %threads, i64 %chunks)
  %job = getelementptr %Pool, ptr %pool, i64 0, i64 2
  %counters.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %bases.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %team.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %pending.at = getelementptr %Pool, ptr %pool, i64 0, i64 3
  ; If the counters fit in the job's cache line, a worker waits for one line fewer.
  %copy.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %copy = load <4 x i64>, ptr %counters
  %fits = icmp ule i64 %depth, 4
  %given = select i1 %fits, ptr %copy.at, ptr %counters
  store ptr %step, ptr %job
  store <4 x i64> %copy, ptr %copy.at
  store ptr %given, ptr %counters.at
  store ptr %bases, ptr %bases.at
  store i64 %team, ptr %team.at
  store atomic i64 %chunks, ptr %pending.at monotonic, align 8
  br label %deal
deal:
  %dealt = phi i64 [ %team, %entry ], [ %owner, %deal ]
  %end = phi i64 [ %chunks, %entry ], [ %first, %deal ]
  %owner = sub i64 %dealt, 1
  %scaled = mul i64 %owner, %chunks
  %first = udiv i64 %scaled, %team
  %upper = shl i64 %end, 32
  %deque = or i64 %upper, %first
  %line = add i64 %owner, 4
  %deque.at = getelementptr %Pool, ptr %pool, i64 0, i64 %line
  store atomic i64 %deque, ptr %deque.at release, align 8
  %all = icmp eq i64 %owner, 0
  br i1 %all, label %help, label %deal
help:
  %own = call i64 @drain(ptr %pool, i64 0, i64 0)
  call void @steal(ptr %pool, i64 0, i64 %own)
  br label %join
join:
  %spins = phi i64 [ 0, %help ], [ %spins.more, %wait ]
  %pending = load atomic i64, ptr %pending.at acquire, align 8
  %finished = icmp eq i64 %pending, 0
  br i1 %finished, label %done, label %wait
wait:
  call void @relax(ptr %pool, i64 %spins)
  %spins.more = add i64 %spins, 1
  br label %join
done:
  ret void
}

; A worker's life. It returns, to sleep, once no call has run for a while.
define void @serve(ptr %pool, i64 %self) {
entry:
  %patience.at = getelementptr i64, ptr %pool, i64 1
  %patience = load i64, ptr %patience.at
  %running.at = getelementptr %Pool, ptr %pool, i64 0, i64 1
  br label %spin
spin:
  %spins = phi i64 [ 0, %entry ], [ 0, %help ], [ %spins.more, %wait ], [ 0, %tired ]
  %own = call i64 @drain(ptr %pool, i64 %self, i64 %self)
  %idle = icmp eq i64 %own, 0
  br i1 %idle, label %wait, label %help
help:
  call void @steal(ptr %pool, i64 %self, i64 %own)
  br label %spin
wait:
  call void @relax(ptr %pool, i64 %spins)
  %spins.more = add i64 %spins, 1
  %patient = icmp ult i64 %spins, %patience
  br i1 %patient, label %spin, label %tired
tired:
  %running = load atomic i64, ptr %running.at monotonic, align 8
  %quiet = icmp eq i64 %running, 0
  br i1 %quiet, label %done, label %spin
done:
  ret void
}

; The row that follows a branch. The first sets the scan's counter to 0, and the second adds 1.
define internal ptr @follow(ptr %branch, ptr %counters) {
  %depth.at = getelementptr %Branch, ptr %branch, i64 0, i32 1
  %depth = load i64, ptr %depth.at
  %iterations.at = getelementptr %Branch, ptr %branch, i64 0, i32 2
  %iterations = load i64, ptr %iterations.at
  %distance.at = getelementptr %Branch, ptr %branch, i64 0, i32 3
  %distance = load i64, ptr %distance.at
  %counter.at = getelementptr i64, ptr %counters, i64 %depth
  %before = load i64, ptr %counter.at
  %after = add i64 %before, 1
  %opens = icmp sgt i64 %distance, 0
  %counter = select i1 %opens, i64 0, i64 %after
  store i64 %counter, ptr %counter.at
  %within = icmp slt i64 %counter, %iterations
  %jumps = xor i1 %within, %opens
  %rows = select i1 %jumps, i64 %distance, i64 1
  %row = getelementptr %Branch, ptr %branch, i64 %rows
  ret ptr %row
}

; Runs a call's rows, and returns whether it took the workers. While another call has them, this
; one runs on its own thread, and asks again at each step.
define internal i1 @run_rows(ptr %call, ptr %pool, ptr %taken.at) {
entry:
  %first.at = getelementptr %Call, ptr %call, i64 0, i32 1
  %first = load ptr, ptr %first.at
  %end.at = getelementptr %Call, ptr %call, i64 0, i32 2
  %end = load ptr, ptr %end.at
  %depth.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %depth = load i64, ptr %depth.at
  %bases = getelementptr %Call, ptr %call, i64 0, i32 4
  %room = call i64 @llvm.umax.i64(i64 %depth, i64 4)
  %counters = alloca i64, i64 %room, align 32
  br label %rows
rows:
  %row = phi ptr [ %first, %entry ], [ %target, %branch ], [ %next, %alone ], [ %next, %together ]
  %held = phi i1 [ false, %entry ], [ %held, %branch ], [ %held, %alone ], [ true, %together ]
  %ended = icmp eq ptr %row, %end
  br i1 %ended, label %done, label %decode
decode:
  %routine = load ptr, ptr %row
  %is.branch = icmp eq ptr %routine, null
  br i1 %is.branch, label %branch, label %step
branch:
  %target = call ptr @follow(ptr %row, ptr %counters)
  br label %rows
step:
  %next = getelementptr %Step, ptr %row, i64 1
  %chunks.at = getelementptr %Step, ptr %row, i64 0, i32 3
  %chunks = load i64, ptr %chunks.at
  %several = icmp ugt i64 %chunks, 1
  br i1 %several, label %wanted, label %alone
wanted:
  br i1 %held, label %together, label %ask
ask:
  %swap = cmpxchg ptr %taken.at, i64 0, i64 1 acquire monotonic
  %granted = extractvalue { i64, i1 } %swap, 1
  br i1 %granted, label %together, label %alone
together:
  call void @fork_join(ptr %pool, ptr %row, i64 %chunks, i64 %depth, ptr %counters, ptr %bases)
  br label %rows
alone:
  call void @run_chunk(ptr %row, i64 0, i64 1, i64 0, ptr %counters, ptr %bases)
  br label %rows
done:
  ret i1 %held
}

; A call whose steps have one chunk each names no pool, and so does not keep workers awake.
define void @run(ptr %call) {
entry:
  %pool = load ptr, ptr %call
  %is.serial = icmp eq ptr %pool, null
  br i1 %is.serial, label %serial, label %parallel
serial:
  call i1 @run_rows(ptr %call, ptr null, ptr null)
  ret void
parallel:
  %running.at = getelementptr %Pool, ptr %pool, i64 0, i64 1, i64 0
  %taken.at = getelementptr %Pool, ptr %pool, i64 0, i64 1, i64 1
  atomicrmw add ptr %running.at, i64 1 monotonic
  %held = call i1 @run_rows(ptr %call, ptr %pool, ptr %taken.at)
  br i1 %held, label %release, label %done
release:
  store atomic i64 0, ptr %taken.at release, align 8
  br label %done
done:
  atomicrmw sub ptr %running.at, i64 1 monotonic
  ret void
}

; What each thread of another library's team does. openmp.py mirrors %Team.
%Team = type { ptr, ptr, ptr }  ; call, pool, the function that gives a thread's number

; The pool already counts one call as running, so that a worker that comes first does not leave.
define void @join_team(ptr %team) {
entry:
  %pool.at = getelementptr %Team, ptr %team, i64 0, i32 1
  %pool = load ptr, ptr %pool.at
  %number.at = getelementptr %Team, ptr %team, i64 0, i32 2
  %number = load ptr, ptr %number.at
  %self = call i32 %number()
  %is.caller = icmp eq i32 %self, 0
  br i1 %is.caller, label %lead, label %follow
lead:
  %call = load ptr, ptr %team
  store ptr %pool, ptr %call
  call void @run(ptr %call)
  %running.at = getelementptr %Pool, ptr %pool, i64 0, i64 1, i64 0
  store atomic i64 0, ptr %running.at release, align 8
  ret void
follow:
  %wide = zext i32 %self to i64
  call void @serve(ptr %pool, i64 %wide)
  ret void
}
