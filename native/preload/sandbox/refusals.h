#pragma once

/* Records the path if `result` says that it is read-only, or a pipe that nobody reads. Returns
 * `result`, and keeps errno. */
int note_if_refused(int result, int folder, const char *path);
