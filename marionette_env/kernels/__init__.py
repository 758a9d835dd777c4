"""What CPU kernels are made of. Nothing here knows of worlds, bodies or rules.

A kernel lies beside the torch code that defines its stage, and the tests hold the two equal. An
env's result does not depend on the envs around it, down to the last bit.
"""
