"""Set up, then run the tests. `--all` adds those in tests/exhaustive.txt, and other arguments go to pytest."""

import os
import sys

import environment

environment.install("test")
# Most tests compile without the optimiser. A process would hand their programs to the others: see tests/conftest.py.
arguments = [word for word in sys.argv[1:] if word != "--all"]
chosen = "" if "--all" in sys.argv else " and not exhaustive"
selections = [arguments] if arguments else [["-m", kind + chosen] for kind in ("not optimised", "optimised")]
workers = ["--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal"]
# With a larger cache of small blocks, glibc spends less of the compiler's time. Idle BLAS threads would spin.
os.environ |= {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=4000", "OPENBLAS_NUM_THREADS": "1"}
failed = 0
for selection in selections:
    status = environment.run("pytest", [*workers, *selection], environment.ROOT)
    if status in (2, 130):  # Interrupted.
        sys.exit(status)
    failed = failed or status
sys.exit(failed)
