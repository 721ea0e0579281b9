"""The numba kernels: split criteria, split search, row partitioning and routing."""
