#include "common/own_path.h"

#ifdef __APPLE__
#include <mach-o/dyld.h>

bool ab_cli_own_path(char *path, size_t size) {
    return _NSGetExecutablePath(path, &(uint32_t){(uint32_t)size}) == 0;
}
#else
#include <unistd.h>

bool ab_cli_own_path(char *path, size_t size) {
    ssize_t length = readlink("/proc/self/exe", path, size);
    if (length < 0 || (size_t)length == size)
        return false;
    path[length] = '\0';
    return true;
}
#endif
