"""Every private name of PyTorch that this package uses. It never imports torch."""

# The module and the function of a thread that the compiler leaves running, to time its helpers.
COMPILER_TIMER = ("torch._inductor.compile_worker.timer", "check")
