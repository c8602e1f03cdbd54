"""`python -m kg`: the one file of this package that imports from above it."""

from pipeline.inspect_store import main

if __name__ == "__main__":
    raise SystemExit(main())
