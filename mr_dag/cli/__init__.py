"""The ``mr-dag`` command."""
