/* A server in which the reply 230 hides two histories: a guest's login and the owner's.
 * Both then get the same replies to the same requests, but only a guest's NAME is checked. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum role { NOBODY, ASKED, GUEST, OWNER };
enum { NAME_SIZE = 64 };

static int set_name(enum role role, const char *name)
{
    if (role == GUEST && strlen(name) >= NAME_SIZE)
        return 501;
    if (strlen(name) >= NAME_SIZE)
        abort(); /* stands for an overflow */
    return 250;
}

static int answer(enum role *role, const char *verb, const char *argument)
{
    if (*role < GUEST) {
        if (!strcmp(verb, "GUEST"))
            return *role = GUEST, 230;
        if (!strcmp(verb, "USER"))
            return *role = ASKED, 331;
        if (*role == ASKED && !strcmp(verb, "PASS") && !strcmp(argument, "sesame"))
            return *role = OWNER, 230;
        return 530;
    }
    if (!strcmp(verb, "NAME"))
        return set_name(*role, argument);
    if (!strcmp(verb, "LIST"))
        return 212;
    if (!strcmp(verb, "SIZE"))
        return strcmp(argument, "notes") ? 550 : 213;
    if (!strcmp(verb, "MODE"))
        return atoi(argument) > 0 ? 200 : 501;
    return 500;
}

int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(2230), {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (;;) {
        int client = accept(listener, NULL, NULL);
        FILE *requests = fdopen(client, "r");
        enum role role = NOBODY;
        char *line = NULL;
        size_t size = 0;
        dprintf(client, "220 ready\r\n");
        while (getline(&line, &size, requests) > 0) {
            char *verb = strtok(line, " \r\n"), *argument = strtok(NULL, "\r\n");
            dprintf(client, "%d done\r\n", answer(&role, verb ? verb : "", argument ? argument : ""));
        }
        free(line);
        fclose(requests);
    }
}
