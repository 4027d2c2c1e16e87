/* The three patterns of overhead.py on StarPU, with its profiling on.
 * Usage: starpu_overhead PATTERN TASKS. Prints the seconds from the first submission to the last
 * end. The workers come from STARPU_NCPU. */

#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 64 };

static void nothing(void *buffers[], void *argument) { (void)buffers, (void)argument; }

static struct starpu_codelet alone = {.cpu_funcs = {nothing}};
static struct starpu_codelet touch = {.cpu_funcs = {nothing}, .nbuffers = 1, .modes = {STARPU_RW}};
static struct starpu_codelet relax = {
    .cpu_funcs = {nothing}, .nbuffers = 4, .modes = {STARPU_R, STARPU_R, STARPU_R, STARPU_W}};

int main(int argc, char **argv) {
    if (argc != 3 || starpu_init(NULL)) return 2;
    starpu_profiling_status_set(STARPU_PROFILING_ENABLE);
    const int tasks = atoi(argv[2]);
    const int chain = !strcmp(argv[1], "chain"), ring = !strcmp(argv[1], "ring_stencil");

    static double values[2][CELLS];
    starpu_data_handle_t cells[2][CELLS];
    for (int n = 0; n < 2 * CELLS; n++)
        starpu_vector_data_register(&cells[n / CELLS][n % CELLS], STARPU_MAIN_RAM,
                                    (uintptr_t)&values[n / CELLS][n % CELLS], 1, sizeof(double));

    const double start = starpu_timing_now();
    for (int n = 0; n < tasks; n++) {
        struct starpu_task *task = starpu_task_create();
        task->cl = ring ? &relax : chain ? &touch : &alone;
        if (chain) task->handles[0] = cells[0][0];
        if (ring) {
            const int i = n % CELLS, old = n / CELLS % 2;
            for (int k = 0; k < 3; k++) task->handles[k] = cells[old][(i + k + CELLS - 1) % CELLS];
            task->handles[3] = cells[1 - old][i];
        }
        if (starpu_task_submit(task)) return 1;
    }
    starpu_task_wait_for_all();
    printf("%f\n", (starpu_timing_now() - start) / 1e6);

    for (int n = 0; n < 2 * CELLS; n++) starpu_data_unregister(cells[n / CELLS][n % CELLS]);
    starpu_shutdown();
    return 0;
}
