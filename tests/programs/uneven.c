/* Its replies are always the same. A little code runs only in a fork, and more for its first client. */
#include "serving.h"

#define STEP(n) if (always) sink += n;
#define STEPS(n) STEP(n) STEP(n + 1) STEP(n + 2) STEP(n + 3) STEP(n + 4)

static volatile int always = 1, sink;
static pid_t first_process;
static int requests;

static void answer(const char *request, const char *argument, FILE *reply)
{
    if (getpid() != first_process)
        sink++;
    if (!requests++) {
        STEPS(0)
    }
    STEPS(10) STEPS(20) STEPS(30) STEPS(40) STEPS(50) STEPS(60) STEPS(70) STEPS(80)
    STEPS(110) STEPS(120) STEPS(130) STEPS(140) STEPS(150) STEPS(160) STEPS(170) STEPS(180)
}

int main(void)
{
    first_process = getpid();
    return serve(2121);
}
