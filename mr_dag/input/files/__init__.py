"""Lists, splits and fetches files, whatever their format."""
