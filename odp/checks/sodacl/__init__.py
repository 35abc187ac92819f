"""The SodaCL front end: `parser` reads a file at load, and `compiler` converts its checks to plans at run time."""
