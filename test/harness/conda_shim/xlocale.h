/* conda-forge's server headers include this file, which glibc has dropped. */
#include <locale.h>
