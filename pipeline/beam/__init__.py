"""The only code that imports Beam."""

import gc
import importlib
import logging

from kg.support import process

# Importing Beam warns that Google Cloud's libraries are absent, which no job here uses, and so sets up the root logger.
# And the garbage collector would take a third of the import's time, to find nothing.
_silencer, _collecting = logging.NullHandler(), gc.isenabled()
logging.root.addHandler(_silencer)
gc.disable()
try:
    importlib.import_module("apache_beam")
finally:
    logging.root.removeHandler(_silencer)
    if process.is_tuned():
        gc.freeze()
    if _collecting:
        gc.enable()
