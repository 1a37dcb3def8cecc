"""What a rollup has to say besides its result. Unless logging is set up otherwise, it goes to standard error."""

import logging

note = logging.getLogger("heat_rollups.rollup").warning
