"""Stage, commit and journal a job's output."""
