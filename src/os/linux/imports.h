// Rebinds a function that shared libraries import, by rewriting its entries in their global offset tables.
#ifndef AB_OS_LINUX_IMPORTS_H
#define AB_OS_LINUX_IMPORTS_H

// Sends calls of the function `name` to `replacement`, in the loaded libraries that export `symbol` and in
// all that they depend on. Those libraries then stay loaded for good. One that cannot be changed is passed
// over.
void ab_rebind_import(const char *symbol, const char *name, void (*replacement)(void));

#endif
