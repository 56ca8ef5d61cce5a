/* A fault for each kind of report. It serves them, or commits the one that its argument names. */
#include "serving.h"

#include <assert.h>
#include <limits.h>

#define APART __attribute__((noinline))

static char *volatile item, *volatile nothing, table[8];
static volatile int zero, eight = 8, largest = INT_MAX;

APART static void *xmalloc(size_t size) { return malloc(size); }
APART static void make_item(void) { item = xmalloc(8); }
APART static void drop_item(void) { free(item); }
APART static void expire_item(void) { free(item); }
APART static int read_item(void) { return *item; }
APART static int on_get(void) { return read_item(); }
APART static int on_peek(void) { return read_item(); }
APART static void fill(char *to) { memset(to, 'x', eight + 1); }
APART static void set_name(void) { char name[8]; fill(name); }
APART static void set_path(void) { fill(xmalloc(8)); }
APART static void set_table(void) { table[eight] = 1; }
APART static int measure(const char *text) { return (int)strlen(text); }
APART static int on_size(void) { return measure(nothing); }
APART static int on_width(void) { return measure(nothing); }
APART static int add_up(void) { return largest + eight; }
APART static int divide(void) { return eight / zero; }
APART static void check_state(int state) { assert(state == 1); }
APART static void decide(void) { if (*(char *)xmalloc(8)) puts("yes"); }
APART static void lose_block(void) { item = xmalloc(40); item = NULL; }
APART static void lose_at_start(void) { item = malloc(24); item = NULL; }
APART static int parse_list(int depth);
APART static int parse_value(int depth) { return zero ? 0 : parse_list(depth + 1) + 1; }
APART static int parse_list(int depth) { return parse_value(depth) + 1; }
APART static int notify(void *handler) { return zero = ((int (*)(void))handler)(); }
APART static int on_event(void *handler) { return zero = notify(handler); }
APART static void skip(const char *text) { while (!zero) eight = measure(text); }

static void answer(const char *request, const char *argument, FILE *reply)
{
    (void)argument, (void)reply;
    if (IS("get-dropped")) make_item(), drop_item(), on_get();
    if (IS("peek-dropped")) make_item(), drop_item(), on_peek();
    if (IS("get-expired")) make_item(), expire_item(), on_get();
    if (IS("drop-twice")) make_item(), drop_item(), drop_item();
    if (IS("name")) set_name();
    if (IS("path")) set_path();
    if (IS("table")) set_table();
    if (IS("size")) on_size();
    if (IS("width")) on_width();
    if (IS("add")) add_up();
    if (IS("divide")) divide();
    if (IS("check")) check_state(zero);
    if (IS("decide")) decide();
    if (IS("lose")) lose_block();
    if (IS("call-null")) on_event(nothing);
    if (IS("call-data")) item = table, on_event(item);
    if (IS("call-heap")) on_event(xmalloc(8));
    if (IS("nest")) parse_list(0);
    if (IS("nest-value")) parse_value(0);
    if (IS("child") && !fork()) on_size();
    if (IS("skip") || IS("skip-all")) skip(request);
    if (IS("search")) skip(argument);
    while (IS("spin") && !zero) continue;
}

int main(int count, char **arguments)
{
    if (count > 1)
        return answer(arguments[1], "", stdout), 0;
    lose_at_start();
    return serve(4242);
}
