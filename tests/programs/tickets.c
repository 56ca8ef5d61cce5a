/* A server in a protocol that backtalk does not know. OPEN issues a random ticket, and a fault lies
   behind it. Usage: tickets binary|text. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum kind { HELLO = 1, OPEN, PUT, GET, BYE };
enum status { OK, UNKNOWN, BAD_TICKET, TOO_EARLY };
#define TICKET_BYTES 8

struct session {
  FILE *in, *out;
  int text, greeted, opened, count;
  unsigned char ticket[TICKET_BYTES];
  char stored[40];
  size_t stored_size;
};

static void reply(struct session *s, int kind, int status, const void *body, size_t size) {
  static const char *names[] = {"fine", "error unknown", "error bad ticket", "error too early"};
  s->count++;
  if (s->text) {
    fprintf(s->out, "%s n=%d%s", names[status], s->count, kind == OPEN && size ? " ticket=" : " ");
    fwrite(body, 1, size, s->out);
    fputc('\n', s->out);
  } else {
    unsigned char head[] = {0xb7, 0x80 | (kind & 7), s->count, status, size >> 8, size};
    fwrite(head, 1, sizeof head, s->out);
    fwrite(body, 1, size, s->out);
  }
  fflush(s->out);
}

__attribute__((noinline)) static void store(struct session *s, const char *value, size_t size) {
  if (size > sizeof s->stored) abort();
  memcpy(s->stored, value, s->stored_size = size);
}

static void handle(struct session *s, int kind, const char *body, size_t size) {
  if (kind == HELLO) {
    s->greeted = 1;
    reply(s, kind, OK, body, size);
  } else if (kind < HELLO || kind > BYE) {
    reply(s, 0, UNKNOWN, "", 0);
  } else if (!s->greeted) {
    reply(s, kind, TOO_EARLY, "", 0);
  } else if (kind == OPEN) {
    if (getrandom(s->ticket, TICKET_BYTES, 0) != TICKET_BYTES) exit(1);
    for (int i = 0; s->text && i < TICKET_BYTES; i++) s->ticket[i] = 'a' + s->ticket[i] % 26;
    s->opened = 1;
    reply(s, kind, OK, s->ticket, TICKET_BYTES);
  } else if (!s->opened || size < TICKET_BYTES || memcmp(body, s->ticket, TICKET_BYTES)) {
    reply(s, kind, BAD_TICKET, "", 0);
  } else {
    if (kind == PUT) store(s, body + TICKET_BYTES, size - TICKET_BYTES);
    s->opened = kind != BYE;
    reply(s, kind, OK, s->stored, kind == GET ? s->stored_size : 0);
  }
}

static int serve_request(struct session *s) {
  static const char *verbs[] = {"", "hail ", "open ", "stow ", "grab ", "drop "};
  static char body[1 << 16];
  if (s->text) {
    if (!fgets(body, sizeof body, s->in)) return 0;
    int kind = BYE;
    while (kind && strncmp(body, verbs[kind], 5)) kind--;
    handle(s, kind, body + 5, kind ? strcspn(body + 5, "\n") : 0);
    return 1;
  }
  unsigned char head[4];
  if (fread(head, 1, 4, s->in) != 4 || head[0] != 0xb7) return 0;
  size_t size = head[2] << 8 | head[3];
  if (fread(body, 1, size, s->in) != size) return 0;
  handle(s, head[1], body, size);
  return 1;
}

int main(int count, char **arguments) {
  struct sockaddr_in address = {AF_INET, htons(7117), {htonl(INADDR_LOOPBACK)}, {0}};
  int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  signal(SIGPIPE, SIG_IGN);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (count != 2 || bind(listener, (void *)&address, sizeof address) || listen(listener, 8))
    return 2;
  for (;;) {
    int fd = accept(listener, NULL, NULL);
    struct session s = {fdopen(fd, "r"), fdopen(dup(fd), "w"), .text = *arguments[1] == 't'};
    while (serve_request(&s)) continue;
    fclose(s.in);
    fclose(s.out);
  }
}
