"""Slow calls: several at once, in threads or on an event loop, and within a rate."""
