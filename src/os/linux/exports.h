// Redirects a function that a shared library exports, by rewriting its entry in the library's symbol table.
#ifndef AB_OS_LINUX_EXPORTS_H
#define AB_OS_LINUX_EXPORTS_H

// From now on the dynamic linker resolves `name`, which it has resolved to `function`, to `replacement`. So
// this reaches a library before its constructors run, which rebinding its imports cannot. References that are
// already bound stay as they are. It does nothing if the table cannot be changed, or without the GNU C
// library.
void ab_redirect_export(const char *name, const void *function, void (*replacement)(void));

#endif
