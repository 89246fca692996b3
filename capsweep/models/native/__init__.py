"""C kernels for CPUs, and their compiler."""
