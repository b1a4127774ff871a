"""From a formula to the input of the kernels."""
