"""Run one attempt: map, shuffle, merge and reduce."""
