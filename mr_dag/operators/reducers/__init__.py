"""The built-in reducers, which work on whole columns."""
