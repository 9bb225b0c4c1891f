"""What a run tells its user: the summary, and the HTML page."""
