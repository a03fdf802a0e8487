"""Groups processes into jobs and keeps each job's recent history. Does no I/O."""
