"""`lagging RANK MODULE …` runs a module under torchrun, with one process falling behind each time that they have met.

The other then gets to read, change or delete whatever it doesn't wait for, as it may on a busy machine.
"""

import runpy
import sys
import time

from training.model.devices import Machine

if __name__ == "__main__":
    lagging, module, gather = int(sys.argv.pop(1)), sys.argv.pop(1), Machine.gather

    def gather_and_lag(machine, value):
        values = gather(machine, value)
        if machine.rank == lagging:
            time.sleep(0.3)
        return values

    Machine.gather = gather_and_lag
    runpy.run_module(module, run_name="__main__", alter_sys=True)
