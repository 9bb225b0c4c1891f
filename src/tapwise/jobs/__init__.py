"""Tasks run on files, without a terminal. Each job returns a summary or raises ValueError."""
