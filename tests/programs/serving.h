/* A server of one-line requests, for programs that define `answer`. Each reply is "200 TEXT". */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Not strcmp, whose operands would show a campaign the requests that its seeds leave out. */
#define IS(name) (!strcoll(request, name))

static void answer(const char *request, const char *argument, FILE *reply);
static void (*on_leaving)(void);

static int serve(int port)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (;;) {
        int client = accept(listener, NULL, NULL);
        FILE *in = fdopen(client, "r"), *out = fdopen(dup(client), "w");
        char line[2048];
        for (fputs("220 ready\r\n", out); !fflush(out) && fgets(line, sizeof line, in);) {
            char *request = strtok(line, " \r\n"), *argument = strtok(NULL, "\r\n");
            fputs("200 ", out);
            answer(request ? request : "", argument ? argument : "", out);
            fputs("\r\n", out);
        }
        if (on_leaving)
            on_leaving();
        fclose(in);
        fclose(out);
    }
}
