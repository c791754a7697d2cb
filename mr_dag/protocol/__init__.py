"""Plain data that passes between the planner, the master and the workers."""
