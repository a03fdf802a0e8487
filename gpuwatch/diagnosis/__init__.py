"""What `check`, `run`, `status` and `doctor` conclude. Their verdicts are functions of the pipeline's steps."""
