"""The only code that imports Beam."""

import importlib
import logging

# Importing Beam warns that Google Cloud's libraries are absent, which no job here uses, and so sets up the root logger.
_silencer = logging.NullHandler()
logging.root.addHandler(_silencer)
try:
    importlib.import_module("apache_beam")
finally:
    logging.root.removeHandler(_silencer)
