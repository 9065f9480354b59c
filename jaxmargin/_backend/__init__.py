"""What depends on the hardware, on the compiler, or on how JAX transforms a call."""
