// One GPU thread that reads the global timer in a loop. A jump means that its context was switched
// out. _sentinel.py explains the protocol, and defines the names in capitals.

typedef unsigned long long u64;

__device__ u64 global_timer() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void sentinel(volatile u64 *board, u64 generation) {
    const u64 born = global_timer();
    u64 last = born, count = board[COUNT], lease = 0, lease_used = 0;
    for (;;) {
        const u64 orders = board[ORDERS], done = board[DONE];
        const u64 now = global_timer();
        if (now - last > THRESHOLD_NS) {
            volatile u64 *gap = board + GAPS + 2 * (count % CAPACITY);
            gap[0] = last;
            gap[1] = now;
            __threadfence_system();
            board[COUNT] = ++count;
            __threadfence_system();
        } else {
            lease_used += now - last;
        }
        last = now;
        board[NOW] = now;
        board[SEEN] = done;

        if (orders % LEASES != lease) {
            lease = orders % LEASES;
            lease_used = 0;
        }
        const bool leased = lease != 0 && lease_used < LEASE_NS;
        if ((done >= orders / LEASES && !leased) || now - born > LIFE_NS) break;
        __nanosleep(NAP_NS);
    }
    __threadfence_system();
    board[EXITED] = generation;
}
