/* A child between two cases. It may have been rewound under its client's open connection, which
 * saves the server's teardown and the making of a new connection. */
#pragma once

#include "fork_server/rewind.h"

/* Further values of an order's `may_rewind`. */
enum {
    ORDER_GO_ON = 2,   /* from the worker: run the next case on the connection that was kept */
    ORDER_TAKE_KEPT,   /* from the child to itself: it has been rewound under its connection */
};

/* The low bits of `resting` in the shared memory. */
enum { RESTING = 1, RESTING_WITH_CONNECTION = 3 };

/* Like `try_to_rewind`, but the next order is ORDER_TAKE_KEPT. `connection` is -1 for none. */
void try_to_rewind_under(int connection);

/* A new descriptor of that connection, or -1. No other is left. */
int take_kept_connection(void);

/* Tells the worker, and waits for its order. */
struct order await_order(int how);
