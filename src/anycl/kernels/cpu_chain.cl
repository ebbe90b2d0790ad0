// Kernels, the links, as one launch with a group for each core: a worker. The workers go through a table of links
// together. Each has a share of a link's groups, which covers much the same rows from layer to layer and so finds them
// in its own cache. It then helps with the others' shares, and waits until the link is finished.
//
// Nobody waits for a worker that has not started. One that waits long leaves, since the system has then taken a core
// away. Whoever finishes a link's last group goes on to the next link, so all the work gets done.

#ifdef __x86_64__
#define PAUSE __asm__ volatile("pause")
#else
#define PAUSE for (volatile int delay = 0; delay < 8; delay++)
#endif
#define COUNT(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define ADD_TO(counter, amount) __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL)

// A link's row of the table goes on with the slots of its buffers, and then its own offsets and numbers.
enum { BODY, GROUPS, PATIENCE, ROW_LENGTH, FIRST_SLOT };
#define BUFFER(type, index) ((global type *)buffers[link[FIRST_SLOT + index]] + table[link[FIRST_SLOT + index]])
#define NUMBER(type, byte) (*(global const type *)((global const char *)link + byte))

static __attribute__((noinline)) void run_group(
    global void *const *buffers, global int *fault, global const long *table, global const long *link, int group
) {
    switch (link[BODY]) { CALLS }
}

static __attribute__((noinline)) void run_links(
    global void *const *buffers, global int *fault, global const long *table, int worker, int workers
) {
    // There is a line of counters for each worker's share, and a last one of finished groups.
    global int *const counters = (global int *)buffers[0] + table[0];
    global int *const finished = counters + workers * LINE, *const gone = finished + LINE - 1;
    global const long *link = table + SLOTS;
    for (int step = 0; link[BODY] >= 0; link += link[ROW_LENGTH], step++) {
        const long groups = link[GROUPS];
        int done = 0;
        for (int turn = 0; turn < workers; turn++) {
            const int owner = (worker + turn) % workers;
            const int first = groups * owner / workers, share = groups * (owner + 1) / workers - first;
            global int *const taken = counters + owner * LINE + step;
            for (int group; COUNT(taken) < share && (group = ADD_TO(taken, 1)) < share; done++)
                run_group(buffers, fault, table, link, first + group);
        }
        if (done) ADD_TO(finished + step, done);
        for (long patience = link[PATIENCE]; patience && COUNT(finished + step) < groups; patience--) PAUSE;
        if (COUNT(finished + step) < groups) break;
    }
    if (ADD_TO(gone, 1) == workers - 1)
        for (int at = 0; at < (workers + 1) * LINE; at++) counters[at] = 0;
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void NAME(BUFFER_PARAMETERS, global const long *table) {
    global void *const buffers[] = {BUFFERS};
    run_links(buffers, FAULT, table, get_group_id(0), get_num_groups(0));
}
