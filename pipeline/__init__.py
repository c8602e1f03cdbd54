"""Files, tokens, shards and the Beam job."""

import os

# Arrow reads this as it is imported. Its own allocator would keep a second pool of freed memory beside numpy's, and
# reserves a gigabyte of addresses, which is too much under a scheduler's `ulimit -v`.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
