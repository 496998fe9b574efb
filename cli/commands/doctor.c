// abreast doctor: opens every device, and looks for the server. The library's message for a device that will
// not open has the cause and the remedy. With --check, it runs the self-test in check/ instead.
#include <stdio.h>
#include <string.h>

#include "check/supervisor.h"
#include "check/worker.h"
#include "commands/commands.h"
#include "common/console.h"

enum { MAX_GPUS = 64 };

typedef struct finding {
    char name[32];
    bool works;
    char text[1024]; // the hardware's name, or why it is unavailable
} finding;

// A negative `index` leaves the name as it is.
static finding examine(const char *backend, int index) {
    finding found;
    if (index < 0)
        snprintf(found.name, sizeof found.name, "%s", backend);
    else
        snprintf(found.name, sizeof found.name, "%s:%d", backend, index);
    ab_device *device;
    found.works = ab_device_open(found.name, NULL, &device) == AB_OK;
    snprintf(found.text, sizeof found.text, "%s",
             found.works ? ab_device_description(device) : ab_error_message());
    ab_device_release(device);
    return found;
}

static void print_finding(const finding *found) {
    ab_cli_print("%-8s %-12s %s", found->name, found->works ? "ok" : "unavailable", found->text);
}

static bool same_but_for_digits(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (*a != *b || !*a)
            return *a == *b;
    }
}

// A GPU that is present but unusable fails differently from an index past the last, and is listed. Returns
// the first that works and is not emulated; if there is none, `works` is false.
static finding list_gpus(const char *backend) {
    finding absent = examine(backend, MAX_GPUS), first = {.works = false};
    for (int index = 0; index < MAX_GPUS; index++) {
        finding found = examine(backend, index);
        if (!found.works && same_but_for_digits(found.text, absent.text)) {
            if (index == 0) {
                found = examine(backend, -1);
                print_finding(&found);
            }
            break;
        }
        print_finding(&found);
        if (!first.works && !strstr(found.text, "software driver"))
            first = found;
    }
    return first;
}

static finding examine_server(void) {
    const char *fault = ab_cli_server_fault();
    finding found = {.name = "server", .works = !fault};
    snprintf(found.text, sizeof found.text, "%s", fault ? fault : "abreast serve can start");
    return found;
}

static void print_missing_matrices(void) {
#ifdef AB_CLI_MATRICES_REMEDY
    print_finding(&(finding){.name = "matrices",
                             .text =
                                 "this build has no cooperative matrices, which make float16 much faster on "
                                 "Vulkan: " AB_CLI_MATRICES_REMEDY ", then build or install Abreast again"});
#endif
}

static bool list_devices(void) {
    ab_cli_print("abreast %s", ab_version());
    finding untried = {.works = false}; // a GPU that "auto" would not take
    for (size_t i = 0; ab_backend_name(i); i++) {
        if (strcmp(ab_backend_name(i), "cpu") == 0) {
            finding found = examine("cpu", -1);
            print_finding(&found);
        } else {
            finding gpu = list_gpus(ab_backend_name(i));
            if (strcmp(ab_backend_name(i), "vulkan") == 0)
                untried = gpu;
        }
    }
    print_missing_matrices();
    finding server = examine_server();
    print_finding(&server);
    ab_device *device;
    if (!ab_cli_check(ab_device_open("auto", NULL, &device)))
        return false;
    ab_cli_print("auto chooses %s", ab_device_name(device));
    if (untried.works && strcmp(ab_device_name(device), "cpu") == 0)
        ab_cli_print(
            "To try the GPU, run 'abreast doctor --check %s'. If that passes, ask for the device %s.",
            untried.name, untried.name);
    ab_device_release(device);
    return true;
}

bool ab_cli_doctor(const cli_options *options) {
    if (!options->checked_device)
        return list_devices();
    return options->first_check ? ab_cli_check_work(options->checked_device, options->first_check)
                                : ab_cli_check_supervise(options->checked_device, options->check_seconds);
}
