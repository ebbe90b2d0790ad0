// What every kernel may use. INDEX is int unless some array has 2^31 elements.

// Division by an argument that came with its multiplier and shift.
#if INDEX_BITS == 32 && !USES_WORK_GROUPS
// PoCL's mul_hi is four multiplications of 16 bits.
#define DIVIDE(n, by) ((int)(((uint)((ulong)(uint)(n) * by##_multiplier >> 32) + (uint)(n)) >> by##_shift))
#elif INDEX_BITS == 32
#define DIVIDE(n, by) ((int)((mul_hi((uint)(n), by##_multiplier) + (uint)(n)) >> by##_shift))
#else
#define DIVIDE(n, by) ((n) / by)
#endif

// Runs the block after it for this group's tasks: one on a GPU, and a stretch of them on a CPU.
#if USES_WORK_GROUPS
#ifdef IS_LINK
#define EACH_TASK(task) const INDEX task = this_group;
#else
#define EACH_TASK(task) const INDEX task = GROUP_INDEX;
#endif
#define ITEM ((int)get_local_id(0))
#else
#define EACH_TASK(task) \
    for (INDEX task = this_group * tasks_each, task_end = min(task + tasks_each, tasks); task < task_end; task++)
#define ITEM 0
#endif

// A link of a chain or a bundle is given its local memory. A template that needs more than a team's scratch redefines how many
// chunks of 16 bytes that is.
#define LOCAL_CHUNKS (2 * GROUP_SIZE)
// One that defines HAS_PREPARATION is called twice: first while earlier links still run, to read nothing of theirs.
#ifdef IS_LINK
#define PREPARING is_early
#define WORKING (!is_early)
#define LOCAL_ARRAY(type, name, count) local type *const name = (local type *)pool
#else
#define PREPARING 1
#define WORKING 1
#define LOCAL_ARRAY(type, name, count) local type name[count]
#endif

// A function for CPUs that is never inlined, so that its constants cannot take the registers of a caller's loop.
#define APART static __attribute__((noinline))

// How many lanes of the vector that starts at `at` lie before `end`.
#define LANES_BEFORE(at, end) (RAGGED ? (int)min((INDEX)WIDTH, (end) - (at)) : WIDTH)

#define JOIN_(first, second) first##second
#define JOIN(first, second) JOIN_(first, second)
