"""The frame as Numba kernels, for the CPU.

Each kernel is the twin of a definition in torch, which it names. Read that one; the tests hold the
two equal. A row's result does not depend on the rows around it, down to the last bit.
"""
