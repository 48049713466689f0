"""Where the repository and the binary under test are."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
# env.sh sets the variable, and has checked that the file exists.
BINARY = Path(os.environ["SITEWARDEN"])
