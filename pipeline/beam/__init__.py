"""The only code that imports Beam."""

import gc
import importlib
import logging
import sys

from pipeline.support import process

# Importing Beam warns that Google Cloud's libraries are absent, which no job here uses, and so sets up the root logger.
_silencer = logging.NullHandler()
logging.root.addHandler(_silencer)
_disabled_level = logging.root.manager.disable
logging.disable(logging.WARNING)  # An export, or the user's own program, may have set the root logger up already.
# The garbage collector would take a third of the import's time, to find nothing.
_was_collecting = gc.isenabled()
gc.disable()
try:
    importlib.import_module("apache_beam")
finally:
    logging.disable(_disabled_level)
    logging.root.removeHandler(_silencer)
    if process.is_tuned():
        gc.freeze()
    if _was_collecting:
        gc.enable()


def _mend_for_ipython() -> None:
    """In IPython, Beam puts the cell's number in each label, with a module that it can't import under pandas 3."""
    from apache_beam import pipeline

    try:
        importlib.import_module("apache_beam.runners.interactive.interactive_environment")
    except (AttributeError, ImportError):
        pipeline.alter_label_if_ipython = lambda transform, value: None


if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
    _mend_for_ipython()
