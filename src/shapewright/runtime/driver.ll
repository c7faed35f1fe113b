; Runs a table of steps, sharing each step's tasks between the caller and a pool of workers.
;
; Every thread has a ticket: a range of shares, packed as (end << 32 | next). It takes shares
; from the front of its own ticket, so it meets the same weights in every call, and then from the
; back of the others'. The caller therefore never waits for a worker that is asleep or descheduled,
; only for shares that have begun. The job is read after one is taken, and cannot change until
; that share is counted off.
;
; pool.py mirrors %Pool and tables.py mirrors %Step. A %Line is two cache lines, since
; neighbouring lines are fetched together.

%Step = type { ptr, i64, ptr, i64, i64, i64 }  ; routine, shares, arrays, body length, iterations, tasks
%Line = type [16 x i64]
%Pool = type [0 x %Line]
; line 0: threads, idle spins before a worker sleeps, the system's yield function
; line 1: whether a call is running    line 2: the job (step, iteration, bases)
; line 3: shares not yet finished      line 4 on: tickets

; Runs the adjacent tasks that make up one of `shares` shares.
define internal void @run_share(ptr %step, i64 %share, i64 %shares, i64 %thread, i64 %iteration, ptr %bases) {
entry:
  %routine = load ptr, ptr %step
  %arrays.at = getelementptr %Step, ptr %step, i64 0, i32 2
  %arrays = load ptr, ptr %arrays.at
  %tasks.at = getelementptr %Step, ptr %step, i64 0, i32 5
  %tasks = load i64, ptr %tasks.at
  %below = mul i64 %share, %tasks
  %above = add i64 %below, %tasks
  %first = udiv i64 %below, %shares
  %end = udiv i64 %above, %shares
  br label %test
test:
  %task = phi i64 [ %first, %entry ], [ %task.next, %work ]
  %more = icmp ult i64 %task, %end
  br i1 %more, label %work, label %done
work:
  call void %routine(i64 %task, i64 %thread, i64 %iteration, ptr %bases, ptr %arrays)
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

; Runs shares until no ticket has any, and returns how many it ran.
define internal i64 @drain(ptr %pool, i64 %self) {
entry:
  %threads = load i64, ptr %pool
  %step.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 0
  %iteration.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 1
  %bases.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 2
  %pending.at = getelementptr %Pool, ptr %pool, i64 0, i64 3
  br label %look
look:
  %owner = phi i64 [ %self, %entry ], [ %owner, %take ], [ %owner, %work ], [ %following, %empty ]
  %ran = phi i64 [ 0, %entry ], [ %ran, %take ], [ %ran.more, %work ], [ %ran, %empty ]
  %line = add i64 %owner, 4
  %ticket.at = getelementptr %Pool, ptr %pool, i64 0, i64 %line
  %ticket = load atomic i64, ptr %ticket.at monotonic, align 8
  %next = and i64 %ticket, 4294967295
  %end = lshr i64 %ticket, 32
  %any = icmp ult i64 %next, %end
  br i1 %any, label %take, label %empty
take:
  %own = icmp eq i64 %owner, %self
  %change = select i1 %own, i64 1, i64 -4294967296
  %rest = add i64 %ticket, %change
  %swap = cmpxchg ptr %ticket.at, i64 %ticket, i64 %rest acquire monotonic
  %taken = extractvalue { i64, i1 } %swap, 1
  br i1 %taken, label %work, label %look
work:
  %last = sub i64 %end, 1
  %share = select i1 %own, i64 %next, i64 %last
  %step = load ptr, ptr %step.at
  %iteration = load i64, ptr %iteration.at
  %bases = load ptr, ptr %bases.at
  %shares.at = getelementptr %Step, ptr %step, i64 0, i32 1
  %shares = load i64, ptr %shares.at
  call void @run_share(ptr %step, i64 %share, i64 %shares, i64 %self, i64 %iteration, ptr %bases)
  %ran.more = add i64 %ran, 1
  br label %look
empty:
  %after = add i64 %owner, 1
  %wraps = icmp eq i64 %after, %threads
  %following = select i1 %wraps, i64 0, i64 %after
  %round = icmp eq i64 %following, %self
  br i1 %round, label %finish, label %look
finish:
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %done, label %count
count:
  atomicrmw sub ptr %pending.at, i64 %ran release
  br label %done
done:
  ret i64 %ran
}

define internal void @share(ptr %pool, ptr %step, i64 %shares, i64 %iteration, ptr %bases) {
entry:
  %threads = load i64, ptr %pool
  %step.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 0
  %iteration.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 1
  %bases.at = getelementptr %Pool, ptr %pool, i64 0, i64 2, i64 2
  %pending.at = getelementptr %Pool, ptr %pool, i64 0, i64 3
  store ptr %step, ptr %step.at
  store i64 %iteration, ptr %iteration.at
  store ptr %bases, ptr %bases.at
  store atomic i64 %shares, ptr %pending.at monotonic, align 8
  br label %deal
deal:
  %dealt = phi i64 [ %threads, %entry ], [ %owner, %deal ]
  %end = phi i64 [ %shares, %entry ], [ %first, %deal ]
  %owner = sub i64 %dealt, 1
  %scaled = mul i64 %owner, %shares
  %first = udiv i64 %scaled, %threads
  %upper = shl i64 %end, 32
  %ticket = or i64 %upper, %first
  %line = add i64 %owner, 4
  %ticket.at = getelementptr %Pool, ptr %pool, i64 0, i64 %line
  store atomic i64 %ticket, ptr %ticket.at release, align 8
  %all = icmp eq i64 %owner, 0
  br i1 %all, label %help, label %deal
help:
  call i64 @drain(ptr %pool, i64 0)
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
  %spins = phi i64 [ 0, %entry ], [ 0, %spin ], [ %spins.more, %wait ], [ 0, %tired ]
  %ran = call i64 @drain(ptr %pool, i64 %self)
  %idle = icmp eq i64 %ran, 0
  br i1 %idle, label %wait, label %spin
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

; `call` holds the pool, the first step, the end of the steps, and then the table of sizes and
; addresses. If another call has the pool, this one runs on its own thread.
define void @run(ptr %call) {
entry:
  %pool = load ptr, ptr %call
  %first.at = getelementptr ptr, ptr %call, i64 1
  %first = load ptr, ptr %first.at
  %end.at = getelementptr ptr, ptr %call, i64 2
  %end = load ptr, ptr %end.at
  %bases = getelementptr ptr, ptr %call, i64 3
  %running.at = getelementptr %Pool, ptr %pool, i64 0, i64 1
  %swap = cmpxchg ptr %running.at, i64 0, i64 1 acquire monotonic
  %pooled = extractvalue { i64, i1 } %swap, 1
  br label %steps
steps:
  %step = phi ptr [ %first, %entry ], [ %step.next, %advance ]
  %iteration = phi i64 [ 0, %entry ], [ %iteration.next, %advance ]
  %ended = icmp eq ptr %step, %end
  br i1 %ended, label %finish, label %begin
begin:
  %shares.at = getelementptr %Step, ptr %step, i64 0, i32 1
  %shares = load i64, ptr %shares.at
  %several = icmp ugt i64 %shares, 1
  %shared = and i1 %several, %pooled
  br i1 %shared, label %together, label %alone
together:
  call void @share(ptr %pool, ptr %step, i64 %shares, i64 %iteration, ptr %bases)
  br label %advance
alone:
  call void @run_share(ptr %step, i64 0, i64 1, i64 0, i64 %iteration, ptr %bases)
  br label %advance
advance:
  %length.at = getelementptr %Step, ptr %step, i64 0, i32 3
  %length = load i64, ptr %length.at
  %iterations.at = getelementptr %Step, ptr %step, i64 0, i32 4
  %iterations = load i64, ptr %iterations.at
  %counted = add i64 %iteration, 1
  %again = icmp ult i64 %counted, %iterations
  %back = select i1 %again, i64 %length, i64 0
  %move = sub i64 1, %back
  %step.next = getelementptr %Step, ptr %step, i64 %move
  %closes = icmp ne i64 %length, 0
  %restarted = select i1 %again, i64 %counted, i64 0
  %iteration.next = select i1 %closes, i64 %restarted, i64 %iteration
  br label %steps
finish:
  br i1 %pooled, label %release, label %done
release:
  store atomic i64 0, ptr %running.at release, align 8
  br label %done
done:
  ret void
}
