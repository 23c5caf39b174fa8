"""An idle Ray worker imports this, and so is ready to become a supervisor."""

from sweep.trial.environment import import_libraries

import_libraries(["sweep.execute.supervisor"])
